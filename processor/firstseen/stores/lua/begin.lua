-- Start restoring an epoch, unless a later one is here. KEYS[3..] hold many claims each, and go with the old epoch.
-- Returns whether a sweep is owed. That has a key of its own, to outlast a restore that is left unfinished.
local epoch_key, sweep_key = KEYS[1], KEYS[2]
local epoch, server, until_ms = ARGV[1], ARGV[2], ARGV[3] -- an `until` of 0 means for ever

if tonumber(redis.call('HGET', epoch_key, 'epoch') or -1) >= tonumber(epoch) then return 'lost' end
local clock = redis.call('TIME')
local now = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000))
local owed = until_ms ~= '0' and (redis.call('HGET', epoch_key, 'until') == '0' or redis.call('GET', sweep_key))
redis.call('UNLINK', unpack(KEYS))
if owed then redis.call('SET', sweep_key, '1') end
redis.call('HSET', epoch_key, 'epoch', epoch, 'state', 'restoring', 'server', server, 'until', until_ms, 'alive', now)
if until_ms ~= '0' then redis.call('PEXPIREAT', epoch_key, until_ms) end
return {owed and 1 or 0}
