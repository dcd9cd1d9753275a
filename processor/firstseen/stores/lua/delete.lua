-- Delete KEYS[2..].
local epoch_key, header = KEYS[1], ARGV[1]

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
for i = 2, #KEYS do redis.call('UNLINK', KEYS[i]) end
return {}
