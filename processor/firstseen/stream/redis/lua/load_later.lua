-- Load journalled claims whose key has another head. KEYS[2..] are two for each: the head and the claim's bucket.
local epoch_key, header, claims, borrowed = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

local sub, CLAIM, STAMP, STAMPED = string.sub, layout.CLAIM_BYTES, layout.STAMP_BYTES, layout.STAMPED_BYTES

local function load(head_key, bucket_key, stamped)
  local stored_head, bucket = unpack(redis.call('MGET', head_key, bucket_key))
  local head, claim = heads.live(stored_head, sub(stamped, 1, STAMP)), sub(stamped, STAMP + 1)
  if not head then return shard.put(head_key, stamped) end
  local held = {}
  for at = STAMPED + 1, heads.owns(head, bucket) and #bucket or 0, CLAIM do
    local other = sub(bucket, at, at + CLAIM - 1)
    if other ~= claim then held[#held + 1] = other end
  end
  held[#held + 1] = claim
  -- After the window was widened, a bucket may be due many claims. Whatever is near one of them is near the earliest
  -- or the latest. A borrowed claim stays regardless, because its record has yet to find it.
  if #held > 2 and not borrowed then
    table.sort(held, function(a, b) return window.time_of(a) < window.time_of(b) end)
    held = {held[1], held[#held]}
  end
  shard.put(bucket_key, head .. table.concat(held))
  heads.flag(head_key, head, heads.latest(stored_head, claim))
end

for n = 1, #claims / STAMPED do load(KEYS[2 * n], KEYS[2 * n + 1], sub(claims, STAMPED * (n - 1) + 1, STAMPED * n)) end
return {}
