-- Returns the time, when the epoch's lease ends, and all that the epoch key holds.
local epoch_key = KEYS[1]

return {require('shard').clock(), redis.call('PEXPIRETIME', epoch_key), redis.call('HGETALL', epoch_key)}
