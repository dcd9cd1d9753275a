-- Shared by the scripts for a key's later claims. A bucket is the head it was made under, then one or more rows.
local function time_of(row)
  return (struct.unpack('<i8', row, 13))
end

-- A stored head without its flag, or nothing unless it is of this epoch.
local function live_head(head, stamp)
  return head and sub(head, 1, 4) == stamp and sub(head, 1, 28)
end

-- A bucket counts only under its head, so that deleting the head forgets the key.
local function rows_of(bucket, head)
  local rows = {}
  if bucket and sub(bucket, 1, 28) == head then
    for at = 29, #bucket, 24 do rows[#rows + 1] = sub(bucket, at, at + 23) end
  end
  return rows
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
-- The flag tells a record that meets the head that there are buckets to look in.
local function renew_head(key, head)
  put(key, head .. '+')
end
