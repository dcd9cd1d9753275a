-- Returns the number of each of these workers' last calls. ARGV[2..] are their fields.
local epoch_key, header = KEYS[1], ARGV[1]

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
return #ARGV > 1 and redis.call('HMGET', epoch_key, unpack(ARGV, 2)) or {}
