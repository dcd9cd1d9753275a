-- Delete KEYS[2..].
for i = 2, #KEYS do call('UNLINK', KEYS[i]) end
return {now}
