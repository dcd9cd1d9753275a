-- Delete those of KEYS[2..] that never expire. All of this epoch's keys do, so these were left by the window `forever`.
for i = 2, #KEYS do
  if call('PEXPIRETIME', KEYS[i]) == -1 then call('UNLINK', KEYS[i]) end
end
return {}
