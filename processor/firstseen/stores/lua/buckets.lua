-- Shared by the scripts for a key's later claims. A bucket is the head it was made under, then one or more rows.
-- It counts only under that head, so that deleting the head forgets the key.

-- A stored head without its flag, or nothing unless it is of this epoch.
local function live_head(head, stamp)
  return head and sub(head, 1, 4) == stamp and sub(head, 1, 28)
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
-- The flag tells a record that meets the head that there are buckets to look in.
local function renew_head(key, head)
  put(key, head .. '+')
end
