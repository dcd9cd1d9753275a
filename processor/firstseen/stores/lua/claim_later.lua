-- Judge records whose key has a head that does not settle the matter. Returns each one's original, or '' to keep it.
-- KEYS[2..] come in fours: a head, a bucket, and the buckets before and after. `fours` gives each record's, in 2 bytes.
local epoch_key, header, spans, claims = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local window_ms, fours = tonumber(ARGV[4]), ARGV[5]
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')

local refusal = shard.open(epoch_key, header) or shard.check_floor(spans)
if refusal then return refusal end

local sub, parse, is_own, POSITION_AND_TIME = string.sub, struct.unpack, window.is_own, layout.POSITION_AND_TIME
local ROW, STAMP, STAMPED, MOST_READ = layout.ROW_BYTES, layout.STAMP_BYTES, layout.STAMPED_BYTES, 1000
local stamp, buckets = sub(claims, 1, STAMP), 1 + 2 * window.reach()

-- By name, so that a key with many records is read once and renewed once.
local keys, stored, renewed = KEYS, {}, {}
for first = 2, #keys, MOST_READ do
  local values = redis.call('MGET', unpack(keys, first, math.min(first + MOST_READ - 1, #keys)))
  for i = 1, #values do stored[keys[first + i - 1]] = values[i] end
end

local function write(key, value)
  shard.put(key, value)
  stored[key] = value
end

-- `first` is the number of the record's head among the keys, and `at` where its claim begins.
local function judge(first, at)
  local head_key = keys[first]
  local head = heads.live(stored[head_key], stamp)
  if not head then
    write(head_key, sub(claims, at, at + STAMPED - 1))
    return ''
  end
  local position, time = parse(POSITION_AND_TIME, claims, at + STAMP)
  local met, met_key
  for i = first, first + buckets do
    local rows = stored[keys[i]]
    if rows and (i == first or heads.owns(head, rows)) then
      for other = (i == first and STAMP or STAMPED) + 1, #rows - ROW + 1, ROW do
        local other_position, other_time = parse(POSITION_AND_TIME, rows, other)
        if is_own(position, other_position) then
          met, met_key = '', keys[i]
        elseif not met and other_time - time < window_ms and time - other_time < window_ms then
          met, met_key = sub(rows, other, other + ROW - 1), keys[i]
        end
      end
    end
  end
  if not met then
    write(keys[first + 1], head .. sub(claims, at + STAMP, at + STAMPED - 1))
  elseif met_key == head_key then
    shard.touch(head_key, stored[head_key])
    return met
  elseif not renewed[met_key] then
    shard.touch(met_key, stored[met_key])
    renewed[met_key] = true
  end
  if not renewed[head_key] then
    heads.flag(head_key, head)
    renewed[head_key] = true
  end
  return met or ''
end

local originals = {}
for n = 1, #fours / 2 do originals[n] = judge(4 * parse('<I2', fours, 2 * n - 1) + 2, STAMPED * (n - 1) + 1) end
return originals
