-- Note the borrowed claims that a restore has loaded, for the workers that read their records.
local epoch_key, header, claims = KEYS[1], ARGV[1], ARGV[2]
local shard = require('shard')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end
redis.call('HSET', epoch_key, 'borrowed', (redis.call('HGET', epoch_key, 'borrowed') or '') .. claims)
return {}
