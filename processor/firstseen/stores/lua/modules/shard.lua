-- One shard's epoch key, and the rules that every script within an epoch obeys. A refusal is a word for the worker.
-- Spans are "source start end" for some input partitions. Fields of the key that end in a source are o, its mark's
-- offset; t, its caught-up time; and j, how far it is judged.
local call, format = redis.call, string.format

-- `open` sets: key, stamp, now, ttl_ms, until_ms, and expiry, which is false in the window `forever`.
local shard = {}

function shard.clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- While restoring, this is rule *guarded-load*.
function shard.holds(held_epoch, held_state, epoch, state)
  return held_epoch == epoch and held_state == state
end

-- Call this first. Refuses unless the shard holds the header's epoch in the header's state.
function shard.open(key, header)
  local epoch, state, ttl_ms = string.match(header, '(%d+) (%a+) (%d+)') -- a TTL of 0 means for ever
  local held_epoch, held_state, until_ms = unpack(call('HMGET', key, 'epoch', 'state', 'until'))
  if not shard.holds(held_epoch, held_state, epoch, state) then return 'lost' end
  shard.key, shard.stamp, shard.now = key, epoch, shard.clock()
  shard.ttl_ms, shard.until_ms = tonumber(ttl_ms), tonumber(until_ms or 0)
  shard.expiry = shard.ttl_ms > 0 and format('%.0f', math.max(shard.now + shard.ttl_ms, shard.until_ms))
  if state == 'restoring' then call('HSET', key, 'alive', format('%.0f', shard.now)) end
end

function shard.put(key, value)
  if shard.expiry then call('SET', key, value, 'PXAT', shard.expiry) else call('SET', key, value) end
end

-- Rule *touch*: a batch that is judged again must meet the same claims, so a claim that is met lives for another TTL.
function shard.touch(key)
  if shard.expiry then call('PEXPIREAT', key, shard.expiry, 'GT') end
end

-- Rule *lease*: the epoch key expires before any claim that an unread record needs.
function shard.lease(key, until_ms, ...)
  call('PEXPIREAT', key, until_ms, ...)
end

local function number(field, default)
  return tonumber(call('HGET', shard.key, field) or default)
end

function shard.raise(field, value)
  if number(field, -1) < tonumber(value) then call('HSET', shard.key, field, value) end
end

-- Rule *floor*: a worker whose start is below the mark has been replaced, and must not claim for decided records.
function shard.check_floor(spans)
  for source, start in string.gmatch(spans, '(%d+) (%d+) %d+') do
    if tonumber(start) < number('o' .. source, start) then return 'below' end
  end
end

-- Rule *level*, for mode `changes`: the states are only right if every committed batch has been applied.
-- `unmarked` is the offset of a partition without a mark here. By default, such a partition is level.
function shard.check_level(spans, unmarked)
  for source, start in string.gmatch(spans, '(%d+) (%d+) %d+') do
    if tonumber(start) > number('o' .. source, unmarked or start) then return 'behind' end
  end
end

-- Rule *in-order*: if Redis refused a batch that was sent ahead of this one, a later copy must not take its key.
function shard.check_order(spans_ahead)
  for source, last in string.gmatch(spans_ahead, '(%d+) %d+ (%d+)') do
    if number('j' .. source, -1) < tonumber(last) then return 'overtaking' end
  end
end

-- Refuse a batch, or note how far it goes. A partition's next owner learns from that whether claims were left behind.
function shard.accept_batch(spans, spans_ahead)
  local refusal = shard.check_floor(spans) or shard.check_order(spans_ahead)
  if refusal then return refusal end
  for source, last in string.gmatch(spans, '(%d+) %d+ (%d+)') do shard.raise('j' .. source, last) end
end

return shard
