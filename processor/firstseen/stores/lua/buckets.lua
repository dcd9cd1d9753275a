-- Shared by the scripts for a key's later claims. A bucket is the head it was made under, then one or more rows.
local function time_of(row)
  return (struct.unpack('<i8', row, 13))
end

-- The key's head without its flag, or nothing if this epoch has none.
local function read_head(key, stamp)
  local head = call('GET', key)
  return head and sub(head, 1, 4) == stamp and sub(head, 1, 28)
end

-- A bucket counts only under its head, so that deleting the head forgets the key.
local function read_bucket(key, head)
  local bucket, rows = call('GET', key), {}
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
