-- Load journalled claims whose key has another head. KEYS[2..] are two for each: the head and the claim's bucket.
local epoch_key, header, claims, borrowed = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

local sub, ROW, STAMP, STAMPED = string.sub, layout.CLAIM_BYTES, layout.STAMP_BYTES, layout.STAMPED_BYTES

local function load(head_key, bucket_key, claim)
  local stored_head, bucket = unpack(redis.call('MGET', head_key, bucket_key))
  local head, row = heads.live(stored_head, sub(claim, 1, STAMP)), sub(claim, STAMP + 1)
  if not head then return shard.put(head_key, claim) end
  local rows = {}
  for at = STAMPED + 1, heads.owns(head, bucket) and #bucket or 0, ROW do
    local other = sub(bucket, at, at + ROW - 1)
    if other ~= row then rows[#rows + 1] = other end
  end
  rows[#rows + 1] = row
  -- After the window was widened, a bucket may be due many claims. Whatever is near one of them is near the earliest
  -- or the latest. A borrowed claim stays regardless, because its record has yet to find it.
  if #rows > 2 and not borrowed then
    table.sort(rows, function(a, b) return window.time_of(a) < window.time_of(b) end)
    rows = {rows[1], rows[#rows]}
  end
  shard.put(bucket_key, head .. table.concat(rows))
  heads.flag(head_key, head, heads.latest(stored_head, row))
end

for n = 1, #claims / STAMPED do load(KEYS[2 * n], KEYS[2 * n + 1], sub(claims, STAMPED * (n - 1) + 1, STAMPED * n)) end
return {}
