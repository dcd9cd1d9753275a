-- Under --sliding, judge records whose key has a head. Returns the time, and the duplicates' indexes and originals.
-- KEYS[2..] come in fours: a head, a bucket, and the buckets before and after. `fours` gives each record's, in 2 bytes.
local epoch_key, header, batch_spans, claims = KEYS[1], ARGV[1], ARGV[2], ARGV[4]
local window_ms, fours = tonumber(ARGV[5]), ARGV[6]
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')
local spans = require('spans')

local refusal = shard.open(epoch_key, header) or shard.check_floor(batch_spans)
if refusal then return refusal end

local sub, parse, is_own, POSITION_AND_TIME = string.sub, struct.unpack, window.is_own, layout.POSITION_AND_TIME
local STAMP, STAMPED, MOST_READ = layout.STAMP_BYTES, layout.STAMPED_BYTES, 1000
local stamp, buckets = sub(claims, 1, STAMP), 1 + 2 * window.reach()

-- By name, so that a key with many records is read once and written once.
local keys, stored, live, lists, changed, is_changed = KEYS, {}, {}, {}, {}, {}
for first = 2, #keys, MOST_READ do
  local values = redis.call('MGET', unpack(keys, first, math.min(first + MOST_READ - 1, #keys)))
  for i = 1, #values do stored[keys[first + i - 1]] = values[i] end
end

local function list_of(key, head)
  lists[key] = stored[key] and spans.read(head, stored[key]) or {}
  return lists[key]
end

-- `first` is the number of the record's head among the keys, and `at` where its claim begins.
local function judge(first, at)
  local head_key, bucket_key = keys[first], keys[first + 1]
  local head = live[head_key] or heads.live(stored[head_key], stamp)
  if not head then
    live[head_key] = sub(claims, at, at + STAMPED - 1)
    shard.put(head_key, live[head_key])
    return
  end
  live[head_key] = head
  local position, time = parse(POSITION_AND_TIME, claims, at + STAMP)
  local head_position, head_time = parse(POSITION_AND_TIME, head, STAMP + 1)
  local own, met = is_own(position, head_position), nil
  for i = first + 1, first + buckets do
    local list = lists[keys[i]] or list_of(keys[i], head)
    for n = 1, #list do
      local span = list[n]
      own = own or is_own(position, span.position)
      if not met and span.earliest - time < window_ms and time - span.latest < window_ms then met = span.row end
    end
  end
  if not met and math.abs(head_time - time) < window_ms then met = sub(head, STAMP + 1) end
  met = not own and met
  spans.widen(lists[bucket_key], met or sub(claims, at + STAMP, at + STAMPED - 1), time)
  if not is_changed[first] then is_changed[first], changed[#changed + 1] = true, first end
  return met
end

local indexes, originals = {}, {}
for n = 0, #fours / 2 - 1 do
  local original = judge(4 * parse('<I2', fours, 2 * n + 1) + 2, STAMPED * n + 1)
  if original then indexes[#indexes + 1], originals[#originals + 1] = n, original end
end
for _, first in ipairs(changed) do
  local head_key, bucket_key = keys[first], keys[first + 1]
  spans.write(bucket_key, live[head_key], lists[bucket_key])
  heads.flag(head_key, live[head_key])
end
return {shard.now, indexes, originals}
