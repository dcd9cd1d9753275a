-- The values of the `exact` store. A head is a stamped row, and then a flag if its key has buckets. A bucket is the
-- head it was made under, and then rows. It counts only under that head, so that deleting the head forgets the key.
local layout, shard = require('layout'), require('shard')
local sub, STAMP, STAMPED = string.sub, layout.STAMP_BYTES, layout.STAMPED_BYTES

local heads = {}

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

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
function heads.flag(key, head)
  shard.put(key, head .. '+')
end

return heads
