-- Delete those of KEYS[2..] that never expire. All of this epoch's keys do, so these were left by the window `forever`.
local epoch_key, header = KEYS[1], ARGV[1]

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
for i = 2, #KEYS do
  if redis.call('PEXPIRETIME', KEYS[i]) == -1 then redis.call('UNLINK', KEYS[i]) end
end
return {}
