-- Start restoring an epoch, unless a later one is here. Keep what the shard holds, or else leave it behind.
-- KEYS[3..] hold many claims each. Returns whether a sweep is owed, which has a key of its own to outlast a restore
-- that is left unfinished.
local epoch_key, sweep_key = KEYS[1], KEYS[2]
local epoch, until_ms = ARGV[1], ARGV[2] -- an `until` of 0 means for ever
local server, address, evicted, evictable = ARGV[3], ARGV[4], ARGV[5], ARGV[6] == '1'
local adoptable_from = ARGV[7] -- the server whose writes the shard is known to hold a prefix of, or ''
local shard, call = require('shard'), redis.call

local held_epoch, held_server, held_until, checkpoint =
  unpack(call('HMGET', epoch_key, 'epoch', 'server', 'until', 'journal'))
if tonumber(held_epoch or -1) >= tonumber(epoch) then return 'lost' end
local refusal = shard.check_server(server)
if refusal then return refusal end

local owed = until_ms ~= '0' and (held_until == '0' or call('GET', sweep_key))
local approved = adoptable_from ~= '' and held_server == adoptable_from
if not (approved and checkpoint and shard.precedes(held_epoch, epoch)) then
  call('UNLINK', unpack(KEYS))
  shard.mark_unfinished(epoch_key)
  if owed then call('SET', sweep_key, '1') end
  call('HSET', epoch_key, 'stamp', epoch, 'until', until_ms)
  if until_ms ~= '0' then shard.lease(epoch_key, until_ms) end
end
call('HSET', epoch_key, 'epoch', epoch, 'state', 'restoring', 'alive', string.format('%.0f', shard.clock()))
call('HSET', epoch_key, 'server', server, 'address', address, 'evicted', evicted, 'percent', 0)
if evictable then call('HSET', epoch_key, 'evictable', 1) end
return {owed and 1 or 0}
