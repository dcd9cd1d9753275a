-- Load journalled claims whose key has another head. KEYS[2..] are two for each: the head and the claim's bucket.
local claims, borrowed = ARGV[4], ARGV[5] == '1'

local function time_of(row)
  return (struct.unpack('<i8', row, 13))
end

local function load(head_key, bucket_key, claim)
  local stored = call('MGET', head_key, bucket_key)
  local head, row = live_head(stored[1], sub(claim, 1, 4)), sub(claim, 5)
  if not head then return put(head_key, claim) end
  local bucket, rows = stored[2], {}
  if bucket and sub(bucket, 1, 28) == head then
    for at = 29, #bucket, 24 do rows[#rows + 1] = sub(bucket, at, at + 23) end
  end
  rows[#rows + 1] = row
  -- After the window was widened, a bucket may be due many claims. Whatever is near one of them is near the earliest
  -- or the latest. A borrowed claim stays regardless, because its record has yet to find it.
  if #rows > 2 and not borrowed then
    table.sort(rows, function(a, b) return time_of(a) < time_of(b) end)
    rows = {rows[1], rows[#rows]}
  end
  put(bucket_key, head .. table.concat(rows))
  renew_head(head_key, head)
end

for n = 1, #claims / 28 do load(KEYS[2 * n], KEYS[2 * n + 1], sub(claims, 28 * n - 27, 28 * n)) end
return {}
