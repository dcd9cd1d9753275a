-- Read the lists of barriers in KEYS[2..].
local epoch_key, header = KEYS[1], ARGV[1]
local shard = require('shard')

return shard.open(epoch_key, header) or redis.call('MGET', unpack(KEYS, 2))
