-- Start restoring an epoch, unless a later one is here. KEYS[3..] hold many claims each, and go with the old epoch.
-- Returns whether a sweep is owed. That has a key of its own, to outlast a restore that is left unfinished.
local epoch_key, sweep_key = KEYS[1], KEYS[2]
local epoch, server, until_ms = ARGV[1], ARGV[2], ARGV[3] -- an `until` of 0 means for ever
local shard, call = require('shard'), redis.call

if tonumber(call('HGET', epoch_key, 'epoch') or -1) >= tonumber(epoch) then return 'lost' end
local now = string.format('%.0f', shard.clock())
local owed = until_ms ~= '0' and (call('HGET', epoch_key, 'until') == '0' or call('GET', sweep_key))
call('UNLINK', unpack(KEYS))
if owed then call('SET', sweep_key, '1') end
call('HSET', epoch_key, 'epoch', epoch, 'state', 'restoring', 'server', server, 'until', until_ms, 'alive', now)
if until_ms ~= '0' then shard.lease(epoch_key, until_ms) end
return {owed and 1 or 0}
