-- Start restoring an epoch, unless a later one is here. KEYS[2..] hold many claims each, and go with the old epoch.
local epoch_key = KEYS[1]
local epoch, server, until_ms = ARGV[1], ARGV[2], ARGV[3] -- an `until` of 0 means for ever

if tonumber(redis.call('HGET', epoch_key, 'epoch') or -1) >= tonumber(epoch) then return 'lost' end
local clock = redis.call('TIME')
local now = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000))
redis.call('UNLINK', unpack(KEYS))
redis.call('HSET', epoch_key, 'epoch', epoch, 'state', 'restoring', 'server', server, 'until', until_ms, 'alive', now)
if until_ms ~= '0' then redis.call('PEXPIREAT', epoch_key, until_ms) end
return {}
