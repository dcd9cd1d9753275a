-- A key under --sliding is a hash. Its fields:
--   m         the stamp, and the numbers of the queue's first and next entry
--   BUCKET    `time // window` in 8 bytes. It holds its own expiry, and then periods. A period is an original's claim,
--             and the times of its earliest and latest record in that bucket, which are under a window apart.
--   qNUMBER   a bucket's name and an expiry, oldest first. A key that never falls silent never expires, and by this
--             queue its old buckets go.
local layout, shard = require('layout'), require('shard')
local call, sub, pack, parse = redis.call, string.sub, struct.pack, struct.unpack
local STAMP, CLAIM, EXPIRY_BYTES = layout.STAMP_BYTES, layout.CLAIM_BYTES, 8
local PERIOD, PERIOD_BYTES = '<c' .. CLAIM .. 'i8i8', CLAIM + 16
local FEW_BUCKETS, MOST_REMOVED, NONE = 4, 8, {}

local periods = {FORMAT = PERIOD, BYTES = PERIOD_BYTES, FIRST = EXPIRY_BYTES + 1}
local stamp, window_ms, expiry, empty

function periods.open(own_stamp, own_window_ms)
  stamp, window_ms, expiry = own_stamp, tonumber(own_window_ms), pack('<i8', tonumber(shard.expiry))
  empty = stamp .. pack('<I4I4', 0, 0)
  return window_ms
end

local names = {}
local function name_of(number)
  names[number] = pack('<i8', number)
  return names[number]
end

-- Returns the name of this time's bucket, and a list: `m`, that bucket, and the buckets before and after it.
function periods.read(key, time)
  local n = math.floor(time / window_ms)
  local name = names[n] or name_of(n)
  local held = call('HMGET', key, 'm', name, names[n - 1] or name_of(n - 1), names[n + 1] or name_of(n + 1))
  if held[1] and sub(held[1], 1, STAMP) ~= stamp then -- rule *stamp*
    call('UNLINK', key)
    return name, NONE
  end
  return name, held
end

-- Where in a bucket this original's period is, and its times.
function periods.find(bucket, claim)
  for at = EXPIRY_BYTES + 1, bucket and #bucket or 0, PERIOD_BYTES do
    local other, earliest, latest = parse(PERIOD, bucket, at)
    if other == claim then return at, earliest, latest end
  end
end

-- Rule *widen*: a copy is dropped, and the next one is measured from it. Returns the bucket's periods.
function periods.widen(bucket, claim, time)
  local at, earliest, latest = periods.find(bucket, claim)
  if not at then return (bucket and sub(bucket, EXPIRY_BYTES + 1) or '') .. pack(PERIOD, claim, time, time) end
  local period = pack(PERIOD, claim, time < earliest and time or earliest, time > latest and time or latest)
  if #bucket == EXPIRY_BYTES + PERIOD_BYTES then return period end
  return sub(bucket, EXPIRY_BYTES + 1, at - 1) .. period .. sub(bucket, at + PERIOD_BYTES)
end

-- Remove a few expired buckets, and queue again those that were written since. Returns the queue's numbers.
local function tidy(key, first, next_number)
  for _ = 1, math.min(MOST_REMOVED, next_number - first) do
    local entry = call('HGET', key, 'q' .. first)
    if entry and parse('<i8', entry, 9) >= shard.now then break end
    local name = entry and sub(entry, 1, 8)
    local bucket = name and call('HGET', key, name)
    if bucket and parse('<i8', bucket) >= shard.now then
      call('HSET', key, 'q' .. next_number, name .. sub(bucket, 1, EXPIRY_BYTES))
      next_number = next_number + 1
    elseif bucket then
      call('HDEL', key, name)
    end
    call('HDEL', key, 'q' .. first)
    first = first + 1
  end
  return first, next_number
end

-- Give a bucket these periods, and another TTL. `held` is what `read` gave.
function periods.write(key, name, held, own)
  -- Kvrocks's clock runs on during a script, so the key that was just read may have expired since.
  if held[2] and call('PEXPIREAT', key, shard.expiry) == 1 then return call('HSET', key, name, expiry .. own) end
  local meta = held[1] or empty
  local first, next_number = parse('<I4I4', meta, STAMP + 1)
  if next_number - first > FEW_BUCKETS then first, next_number = tidy(key, first, next_number) end
  meta = stamp .. pack('<I4I4', first, next_number + 1)
  call('HSET', key, 'm', meta, name, expiry .. own, 'q' .. next_number, name .. expiry)
  call('PEXPIREAT', key, shard.expiry)
end

return periods
