-- Start restoring an epoch, unless a later one is here. Keep what the shard holds, or else leave it behind.
-- KEYS[3..] hold many claims each. Returns whether claims are left over that are worth deleting: those of the window
-- `forever` once it is finite, and all once other shards are used. That is noted in a key of its own, which outlasts a
-- restore that is left unfinished.
local epoch_key, leftovers_key = KEYS[1], KEYS[2]
local epoch, until_ms = ARGV[1], ARGV[2] -- an `until` of 0 means for ever
local server, address, evicted, evictable = ARGV[3], ARGV[4], ARGV[5], ARGV[6] == '1'
local adoptable_from = ARGV[7] -- the server whose writes the shard is known to hold a prefix of, or ''
local follows, in_use, shed = ARGV[8], ARGV[9], ARGV[10]
local shard, call = require('shard'), redis.call

local held_epoch, held_server, held_until, checkpoint, held_in_use =
  unpack(call('HMGET', epoch_key, 'epoch', 'server', 'until', 'journal', 'shards'))
if tonumber(held_epoch or -1) >= tonumber(epoch) then return 'lost' end
local refusal = shard.check_server(server)
if refusal then return refusal end

local same_shards = (held_in_use or '0') == in_use
local has_leftovers = call('GET', leftovers_key)
  or held_until == '0' and until_ms ~= '0' or held_epoch and not same_shards
local approved = adoptable_from ~= '' and held_server == adoptable_from and same_shards
if not (approved and checkpoint and shard.precedes(held_epoch, follows)) then
  call('UNLINK', unpack(KEYS))
  shard.mark_unfinished(epoch_key)
  if has_leftovers then call('SET', leftovers_key, '1') end
  call('HSET', epoch_key, 'stamp', epoch, 'until', until_ms, 'shards', in_use)
  if until_ms ~= '0' then shard.lease(epoch_key, until_ms) end
end
call('HSET', epoch_key, 'epoch', epoch, 'state', 'restoring', 'alive', string.format('%.0f', shard.clock()))
call('HSET', epoch_key, 'server', server, 'address', address, 'evicted', evicted, 'percent', 0, 'shed', shed)
if evictable then call('HSET', epoch_key, 'evictable', 1) end
return {has_leftovers and 1 or 0}
