-- Under --sliding, judge records in order. KEYS[2..] are their keys' hashes, and each has a claim.
-- Returns the time, and the index and original of each duplicate.
local epoch_key, header, ranges, ranges_ahead = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local stamp, claims = ARGV[4], ARGV[6]
local layout, shard, window, periods = require('layout'), require('shard'), require('window'), require('periods')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local window_ms, sub, parse, is_own = periods.open(stamp, ARGV[5]), string.sub, struct.unpack, window.is_own
local read, write, widen = periods.read, periods.write, periods.widen
local PERIOD, PERIOD_BYTES, FIRST = periods.FORMAT, periods.BYTES, periods.FIRST
local CLAIM, POSITION, POSITION_AND_TIME = layout.CLAIM_BYTES, layout.POSITION_BYTES, layout.POSITION_AND_TIME
local keys, last_bucket, indexes, originals, count = KEYS, 2 + 2 * window.reach(), {}, {}, 0

for n = 0, #keys - 2 do
  local position, time = parse(POSITION_AND_TIME, claims, CLAIM * n + 1)
  local name, held = read(keys[n + 2], time)
  local own, met
  for i = 2, last_bucket do
    local bucket = held[i]
    for at = FIRST, bucket and #bucket or 0, PERIOD_BYTES do
      local claim, earliest, latest = parse(PERIOD, bucket, at)
      own = own or is_own(position, sub(claim, 1, POSITION))
      if not met and earliest - time < window_ms and time - latest < window_ms then met = claim end
    end
  end
  if met and not own then
    count = count + 1
    indexes[count], originals[count] = n, met
  else
    met = sub(claims, CLAIM * n + 1, CLAIM * n + CLAIM)
  end
  write(keys[n + 2], name, held, widen(held[2], met, time))
end
return {shard.now, indexes, originals}
