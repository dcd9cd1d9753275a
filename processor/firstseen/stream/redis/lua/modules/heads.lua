-- The values of the `exact` store. A head is a stamped claim, and then a flag if its key has buckets. A bucket is the
-- head it was made under, and then claims. It counts only under that head, so that deleting the head forgets the key.
--
-- A flag sums the buckets up, so that records which come in order need not read them. It holds a time that the head is
-- sure to live until, whether the key's latest claim is isolated, and that claim itself. A claim is isolated if every
-- other is a window or more before it, and its bucket lives until that time too. No later record can then meet another.
local layout, shard, window = require('layout'), require('shard'), require('window')
local sub, STAMP, STAMPED = string.sub, layout.STAMP_BYTES, layout.STAMPED_BYTES
local FLAG, FLAG_BYTES, SPARE = '<I6B', 7, 1 / 16
local SUMMED_UP_BYTES = STAMPED + FLAG_BYTES + layout.CLAIM_BYTES

local heads = {SUMMARY = FLAG .. layout.POSITION_AND_TIME, SUMMED_UP_BYTES = SUMMED_UP_BYTES}

-- Rule *stamp*: a head that the restore did not load was never committed, and does not count.
function heads.is_current(head, stamp)
  return sub(head, 1, STAMP) == stamp
end

-- A stored head without its flag, if it counts.
function heads.live(head, stamp)
  return head and heads.is_current(head, stamp) and sub(head, 1, STAMPED)
end

function heads.owns(head, bucket)
  return bucket and sub(bucket, 1, STAMPED) == head
end

-- The latest claim, where the stored head tells it. Rule *latest*: give `added` for a claim that is new.
function heads.latest(stored, added)
  local claim = #stored == STAMPED and sub(stored, STAMP + 1)
    or #stored == SUMMED_UP_BYTES and sub(stored, STAMPED + FLAG_BYTES + 1)
  return claim and added and window.time_of(added) > window.time_of(claim) and added or claim
end

-- The expiry of what a flag vouches for. It is a little later than need be, which spares a busy key most renewals.
local expiry, flags
function heads.expiry()
  if not flags then
    local until_ms = shard.expiry and math.max(shard.now + math.floor(shard.ttl_ms * (1 + SPARE)), shard.expiry_ms) or 0
    expiry = shard.expiry and string.format('%.0f', until_ms)
    flags = {[false] = struct.pack(FLAG, until_ms, 0), [true] = struct.pack(FLAG, until_ms, 1)}
  end
  return expiry
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
-- Returns the value that it wrote.
function heads.flag(key, head, latest, isolated)
  if not flags then heads.expiry() end
  local value = latest and head .. flags[isolated or false] .. latest or head .. '+'
  shard.put(key, value, latest and expiry)
  return value
end

return heads
