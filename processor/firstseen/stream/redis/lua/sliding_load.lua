-- Under --sliding, load claims or copies. KEYS[2..] are their keys' hashes, and each has two claims: its own, and
-- then its original's.
local epoch_key, header, stamp, copies = KEYS[1], ARGV[1], ARGV[2], ARGV[4]
local keeps_all, needs_original = ARGV[5] == '1', ARGV[6] == '1'
local layout, shard, window, periods = require('layout'), require('shard'), require('window'), require('periods')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end
periods.open(stamp, ARGV[3])

local sub, CLAIM, BYTES, MOST_PERIODS = string.sub, layout.CLAIM_BYTES, periods.BYTES, 8

-- After a warm-up, or once the window is widened, a bucket may be due many originals. Whatever is near one of them is
-- near the earliest or the latest.
local function outermost(own)
  local first, last, least, most = 1, 1, math.huge, -math.huge
  for at = 1, #own, BYTES do
    local _, earliest, latest = struct.unpack(periods.FORMAT, own, at)
    if earliest < least then first, least = at, earliest end
    if latest > most then last, most = at, latest end
  end
  return sub(own, first, first + BYTES - 1) .. (first == last and '' or sub(own, last, last + BYTES - 1))
end

local function load(key, time, original)
  -- Rule *anchor*: a borrowed copy counts only beside its original's own claim.
  if needs_original then
    local _, held = periods.read(key, window.time_of(original))
    if not periods.find(held[2], original) then return end
  end
  local name, held = periods.read(key, time)
  local own = periods.widen(held[2], original, time)
  periods.write(key, name, held, #own > MOST_PERIODS * BYTES and not keeps_all and outermost(own) or own)
end

for n = 0, #KEYS - 2 do
  local at = 2 * CLAIM * n
  load(KEYS[n + 2], window.time_of(sub(copies, at + 1, at + CLAIM)), sub(copies, at + CLAIM + 1, at + 2 * CLAIM))
end
return {}
