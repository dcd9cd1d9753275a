-- Delete KEYS[2..].
local epoch_key, header = KEYS[1], ARGV[1]

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
for i = 2, #KEYS, 1000 do redis.call('UNLINK', unpack(KEYS, i, math.min(i + 999, #KEYS))) end
return {}
