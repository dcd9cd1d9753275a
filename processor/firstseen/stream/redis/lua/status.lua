-- Returns the time, when the epoch's lease ends, all that the epoch key holds, and who the server is and was.
local epoch_key = KEYS[1]
local shard = require('shard')

return {shard.clock(), redis.call('PEXPIRETIME', epoch_key), redis.call('HGETALL', epoch_key), shard.server()}
