-- Tell waiting workers that the shard's restorer lives, which opening it does, and how far it has come.
local epoch_key, header, percent = KEYS[1], ARGV[1], ARGV[2]

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
redis.call('HSET', epoch_key, 'percent', percent)
return {}
