-- Judge records against their keys' heads and buckets. KEYS[2..] come in groups of four: a head, a bucket, and the
-- buckets before and after it. `group_numbers` gives each record's group, in 2 bytes.
-- Returns the time, the index and original of each duplicate, and how many records needed more than a first claim.
local epoch_key, header, ranges, ranges_ahead, claims = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local window_ms, group_numbers = tonumber(ARGV[5]), ARGV[6]
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local sub, byte, parse, POSITION_AND_TIME = string.sub, string.byte, struct.unpack, layout.POSITION_AND_TIME
local CLAIM, STAMP, STAMPED, MOST_READ = layout.CLAIM_BYTES, layout.STAMP_BYTES, layout.STAMPED_BYTES, 1000
local SUMMARY, SUMMED_UP = heads.SUMMARY, heads.SUMMED_UP_BYTES
local is_own, is_current, flag, put = window.is_own, heads.is_current, heads.flag, shard.put
local keys, stamp, needed_ms, expiry = KEYS, sub(claims, 1, STAMP), shard.expiry_ms, heads.expiry()

-- By name, so that a key with many records is read once and renewed once.
local stored, renewed = {}, {}
for first = 2, #keys, 4 * MOST_READ do
  local names = {}
  for i = first, math.min(first + 4 * MOST_READ - 1, #keys), 4 do names[#names + 1] = keys[i] end
  local values = redis.call('MGET', unpack(names))
  for i = 1, #names do stored[names[i]] = values[i] end
end

local function write(key, value, own_expiry)
  put(key, value, own_expiry)
  if stored[key] ~= nil then stored[key] = value end
end

-- The claim that a record meets, after the name of its Redis key: its own, or else one within a window.
local function meet(first, head, has_buckets, position, time)
  local own, before, after = unpack(keys, first + 1, first + 3)
  if has_buckets and (stored[own] == nil or stored[before] == nil or stored[after] == nil) then
    stored[own], stored[before], stored[after] = unpack(redis.call('MGET', own, before, after))
  end
  local met_key, met
  for i = first, has_buckets and first + 1 + 2 * window.reach() or first do
    local held = i == first and head or heads.owns(head, stored[keys[i]]) and stored[keys[i]] or ''
    for at = (i == first and STAMP or STAMPED) + 1, #held - CLAIM + 1, CLAIM do
      local other_position, other_time = parse(POSITION_AND_TIME, held, at)
      if is_own(position, other_position) or (not met and math.abs(other_time - time) < window_ms) then
        met_key, met = keys[i], sub(held, at, at + CLAIM - 1)
      end
    end
  end
  return met_key, met
end

-- For a record that the flag does not settle. `first` is the number of its head among the keys.
local function judge_by_buckets(first, claim, position, time, until_ms, isolated)
  local head_key = keys[first]
  local value = stored[head_key]
  local head = sub(value, 1, STAMPED)
  local met_key, met = meet(first, head, value ~= head, position, time)
  if not met then
    write(keys[first + 1], head .. claim)
    stored[head_key] = flag(head_key, head, heads.latest(value, claim))
    return
  end
  local is_due = met_key ~= head_key and (until_ms or -1) < needed_ms
  if is_due and isolated and met == heads.latest(value) then
    put(met_key, stored[met_key], expiry)
    stored[head_key] = flag(head_key, head, met, true)
  else
    if not renewed[met_key] then shard.touch(met_key, stored[met_key]) end
    renewed[met_key] = true
    if is_due then stored[head_key] = flag(head_key, head, heads.latest(value)) end
  end
  return not is_own(position, (window.position_and_time(met))) and met
end

local indexes, originals, count, recurring = {}, {}, 0, 0
for n = 0, #group_numbers / 2 - 1 do
  local low, high = byte(group_numbers, 2 * n + 1, 2 * n + 2)
  local first, at = 4 * (low + 256 * high) + 2, STAMPED * n + 1
  local head_key = keys[first]
  local value = stored[head_key]
  if value and is_current(value, stamp) then
    local position, time = parse(POSITION_AND_TIME, claims, at + STAMP)
    local until_ms, isolated, latest_position, latest_time, original
    if #value == SUMMED_UP then
      until_ms, isolated, latest_position, latest_time = parse(SUMMARY, value, STAMPED + 1)
    elseif #value == STAMPED then
      latest_position, latest_time = parse(POSITION_AND_TIME, value, STAMP + 1)
    end
    if latest_time and time - latest_time >= window_ms then
      local head, claim = sub(value, 1, STAMPED), sub(claims, at + STAMP, at + STAMPED - 1)
      write(keys[first + 1], head .. claim, expiry)
      stored[head_key] = flag(head_key, head, claim, true)
    elseif isolated == 1 and time >= latest_time and until_ms >= needed_ms then
      original = not is_own(position, latest_position) and sub(value, -CLAIM)
    else
      local claim = sub(claims, at + STAMP, at + STAMPED - 1)
      original = judge_by_buckets(first, claim, position, time, until_ms, isolated == 1)
    end
    if original then
      count = count + 1
      indexes[count], originals[count] = n, original
    end
    if #stored[head_key] > STAMPED then recurring = recurring + 1 end
  else
    write(head_key, sub(claims, at, at + STAMPED - 1))
  end
end
return {shard.now, indexes, originals, recurring}
