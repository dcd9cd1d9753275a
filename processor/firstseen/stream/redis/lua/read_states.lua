-- Read the entities in KEYS[2..], provided that every committed batch of these partitions has been applied.
local epoch_key, header, ranges = KEYS[1], ARGV[1], ARGV[2]
local shard = require('shard')

local refusal = shard.open(epoch_key, header) or shard.check_floor(ranges) or shard.check_level(ranges, -1)
if refusal then return refusal end
return {shard.now, #KEYS > 1 and redis.call('MGET', unpack(KEYS, 2)) or {}}
