-- Note the rows of the borrowed claims that a restore has loaded, for their records' owners to answer for.
local epoch_key, header, rows = KEYS[1], ARGV[1], ARGV[2]
local shard = require('shard')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end
redis.call('HSET', epoch_key, 'owed', (redis.call('HGET', epoch_key, 'owed') or '') .. rows)
return {}
