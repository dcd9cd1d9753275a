-- One shard's epoch key, and the rules that every script within an epoch obeys. A refusal is a word for the worker.
-- Ranges are "source start end" for some input partitions. The key's fields:
--   epoch, state, until      the epoch, `restoring` or `ready`, and the time before which none of its claims expires
--   stamp                    the epoch in which the shard was last loaded whole
--   shards                   the numbers of the shards that the epoch's keys are spread over
--   shed                     1 if keys have been shed, so that Redis may lack those of earlier epochs
--   alive, percent           when its restorer last called, and how far it had come
--   server, address, evicted who held it when the epoch began, and how many keys that server had evicted
--   evictable                set once the server has been seen with a policy that evicts
--   oSOURCE, tSOURCE         a mark's offset and caught-up time
--   jSOURCE                  how far the partition is judged
--   bSOURCE                  the offset of the partition's last barrier in this shard
--   borrowed                 the borrowed claims that a restore has loaded
--   rSOURCE, journal         a journal offset below the entries that follow the mark, and the highest of these
--   forgets, forget          how many `forget`s are under way, and a journal offset below their entries
--   w:WORKER                 the number of a worker's last call, where the server hides its identity
--   unfinished               set while a script with a numbered call, or `begin`, is under way
local call, format = redis.call, string.format

-- `open` sets: key, state, stamp, now, ttl_ms, until_ms, and expiry_ms with its text, expiry. In the window `forever`
-- those two are 0 and false.
local shard = {}

function shard.clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- While restoring, this is rule *guarded-load*.
function shard.holds(held_epoch, held_state, epoch, state)
  return held_epoch == epoch and held_state == state
end

-- The server's run id and replication id, and the replication id that it had before. Empty where they are hidden.
function shard.server()
  local info = redis.pcall('INFO', 'server', 'replication')
  if type(info) ~= 'string' then return '', '' end
  local function field(name)
    local _, last = string.find(info, '\n' .. name .. ':', 1, true)
    return last and string.match(info, '^%x*', last + 1) or ''
  end
  local run_id = field('run_id')
  return string.find(run_id, '[^0]') and run_id .. ' ' .. field('master_replid') or '', field('master_replid2')
end

-- Rule *own-server*: a connection may outlive a failover. A write after the gap would make the shard no prefix of its
-- history, and the next epoch would keep it all the same.
function shard.check_server(server)
  if server ~= '' and server ~= shard.server() then return 'replaced' end
end

-- Rule *previous-call*: where the server hides its identity, a call must find its worker's previous call.
function shard.check_previous_call(held_number, previous)
  if held_number < tonumber(previous) then return 'gap' end
end

-- Rule *whole*: Kvrocks logs and replicates a script command by command, so a crash or a failover may keep only its
-- start. The mark then stays, and the shard is not trusted again.
function shard.mark_unfinished(key)
  call('HSET', key, 'unfinished', 1)
  shard.unfinished = key
end

-- Every script's reply goes through this. Kvrocks's clock runs on during a script, so the lease may have ended in it.
function shard.close(reply)
  if shard.unfinished and call('HDEL', shard.unfinished, 'unfinished') == 0 then return 'lost' end
  return reply
end

-- A full Redis lets a script without a header write freely, once it has begun with a command that frees memory.
function shard.allow_oom(key)
  call('HDEL', key, '')
end

-- Call this first. The header is "epoch state stamp ttl_ms", and then "field previous number" if calls are numbered.
-- A TTL of 0 means for ever.
function shard.open(key, header)
  local epoch, state, stamp, ttl_ms, numbering = string.match(header, '(%d+) (%a+) (%d+) (%d+)(.*)')
  local held_epoch, held_state, held_stamp, server, until_ms, torn =
    unpack(call('HMGET', key, 'epoch', 'state', 'stamp', 'server', 'until', 'unfinished'))
  if torn then return 'torn' end
  if not shard.holds(held_epoch, held_state, epoch, state) or (held_epoch == epoch and held_stamp ~= stamp) then
    return 'lost'
  end
  local worker, previous, number = string.match(numbering, '(%S+) (%d+) (%d+)')
  local held_number = worker and tonumber(call('HGET', key, worker) or 0)
  local refusal = shard.check_server(server or '') or (worker and shard.check_previous_call(held_number, previous))
  if refusal then return refusal end
  if worker then shard.mark_unfinished(key) end
  if worker and held_number < tonumber(number) then call('HSET', key, worker, number) end

  shard.key, shard.state, shard.stamp, shard.now = key, state, stamp, shard.clock()
  shard.ttl_ms, shard.until_ms = tonumber(ttl_ms), tonumber(until_ms or 0)
  shard.expiry_ms = shard.ttl_ms > 0 and math.max(shard.now + shard.ttl_ms, shard.until_ms) or 0
  shard.expiry = shard.ttl_ms > 0 and format('%.0f', shard.expiry_ms)
  if state == 'restoring' then call('HSET', key, 'alive', format('%.0f', shard.now)) end
end

function shard.put(key, value, expiry)
  if shard.expiry then call('SET', key, value, 'PXAT', expiry or shard.expiry) else call('SET', key, value) end
end

-- Put off a key's expiry, as PEXPIREAT's option GT would if every server had it. Returns whether the key is there.
function shard.prolong(key, until_ms)
  local held = call('PEXPIRETIME', key)
  if held >= 0 and held < tonumber(until_ms) then return call('PEXPIREAT', key, until_ms) == 1 end
  return held ~= -2
end

-- Rule *touch*: a batch that is judged again must meet the same claims, so a claim that is met lives for another TTL.
-- Kvrocks's clock runs on during a script, so the `value` that was just read may have expired since.
function shard.touch(key, value)
  if shard.expiry and not shard.prolong(key, shard.expiry) and value then shard.put(key, value) end
end

-- Rule *lease*: the epoch key expires before any claim that an unread record needs.
function shard.lease(key, until_ms)
  call('PEXPIREAT', key, until_ms)
end

local function number(field, default)
  return tonumber(call('HGET', shard.key, field) or default)
end

function shard.raise(field, value)
  if number(field, -1) < tonumber(value) then call('HSET', shard.key, field, value) end
end

function shard.has_shed()
  return number('shed', 0) == 1
end

-- Rule *floor*: a worker whose start is below the mark has been replaced, and must not claim for decided records.
function shard.check_floor(ranges)
  for source, start in string.gmatch(ranges, '(%d+) (%d+) %d+') do
    if tonumber(start) < number('o' .. source, start) then return 'below' end
  end
end

-- Rule *level*, for mode `changes`: the states are only right if every committed batch has been applied.
-- `unmarked` is the offset of a partition without a mark here. By default, such a partition is level.
function shard.check_level(ranges, unmarked)
  for source, start in string.gmatch(ranges, '(%d+) (%d+) %d+') do
    if tonumber(start) > number('o' .. source, unmarked or start) then return 'behind' end
  end
end

-- Rule *in-order*: if Redis refused a batch that was sent ahead of this one, a later copy must not take its key.
function shard.check_order(ranges_ahead)
  for source, last in string.gmatch(ranges_ahead, '(%d+) %d+ (%d+)') do
    if number('j' .. source, -1) < tonumber(last) then return 'overtaking' end
  end
end

-- Refuse a batch, or note how far it goes. A partition's next owner learns from that whether claims were left behind.
function shard.accept_batch(ranges, ranges_ahead)
  local refusal = shard.check_floor(ranges) or shard.check_order(ranges_ahead)
  if refusal then return refusal end
  for source, last in string.gmatch(ranges, '(%d+) %d+ (%d+)') do shard.raise('j' .. source, last) end
end

-- Rule *successor*: an old primary that comes back may hold claims that another history has since decided against.
-- `follows` is the last epoch that anybody can have worked in.
function shard.precedes(held_epoch, follows)
  return tonumber(held_epoch) >= tonumber(follows)
end

return shard
