-- The opening of every script that works inside an epoch. It refuses unless the shard holds that epoch in that state.
local call, sub, format = redis.call, string.sub, string.format
local epoch_key = KEYS[1]
local epoch, state, ttl_ms = ARGV[1], ARGV[2], tonumber(ARGV[3]) -- a TTL of 0 means for ever

local held = call('HMGET', epoch_key, 'epoch', 'state', 'until')
if held[1] ~= epoch or held[2] ~= state then return 'lost' end -- while restoring, rule *guarded-load*

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if state == 'restoring' then call('HSET', epoch_key, 'alive', format('%.0f', now)) end
local expiry = ttl_ms > 0 and format('%.0f', math.max(now + ttl_ms, tonumber(held[3])))

local function put(key, value)
  if expiry then call('SET', key, value, 'PXAT', expiry) else call('SET', key, value) end
end

local function renew(key)
  if expiry then call('PEXPIREAT', key, expiry, 'GT') end
end

-- Spans are "source start end" for some input partitions. Returns a refusal, or nothing.
-- Rule *floor*: a worker whose start is below the mark has been replaced, and must not claim for decided records.
-- `unmarked` is what a partition without a mark counts as; by default, as level.
local function check_spans(spans, must_be_level, unmarked)
  for source, start in string.gmatch(spans, '(%d+) (%d+) %d+') do
    local mark = tonumber(call('HGET', epoch_key, 'o' .. source) or unmarked or start)
    if tonumber(start) < mark then return 'below' end
    if must_be_level and tonumber(start) > mark then return 'behind' end
  end
end

local function raise(field, value)
  if tonumber(call('HGET', epoch_key, field) or -1) < tonumber(value) then call('HSET', epoch_key, field, value) end
end

-- Note how far partitions are judged, or return a refusal. Whoever takes a partition over learns from the note whether
-- claims were left uncommitted. The last argument holds the spans of the batches that were sent ahead of this one:
-- if Redis refused one of those, a later copy must not take its key.
local function accept_batch(spans)
  local refusal = check_spans(spans)
  if refusal then return refusal end
  for source, last in string.gmatch(ARGV[#ARGV], '(%d+) %d+ (%d+)') do
    if tonumber(call('HGET', epoch_key, 'j' .. source) or -1) < tonumber(last) then return 'overtaking' end
  end
  for source, last in string.gmatch(spans, '(%d+) %d+ (%d+)') do raise('j' .. source, last) end
end
