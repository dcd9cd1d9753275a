-- Claim each key's head. For a new key this is one command. KEYS[2..] are the heads, and each has a stamped claim.
-- Returns the time, and the index and claim of each head that was already there.
local epoch_key, header, ranges, ranges_ahead, claims = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local layout, shard, heads = require('layout'), require('shard'), require('heads')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local call, sub, keys, STAMP, STAMPED = redis.call, string.sub, KEYS, layout.STAMP_BYTES, layout.STAMPED_BYTES
local stamp, expiry, is_current, touch = sub(claims, 1, STAMP), shard.expiry, heads.is_current, shard.touch
local indexes, found, count = {}, {}, 0
for n = 1, #keys - 1 do
  local key, claim = keys[n + 1], sub(claims, STAMPED * (n - 1) + 1, STAMPED * n)
  local head
  if expiry then
    head = call('SET', key, claim, 'NX', 'GET', 'PXAT', expiry)
  else
    head = call('SET', key, claim, 'NX', 'GET')
  end
  if head then
    if is_current(head, stamp) then
      touch(key, head)
      count = count + 1
      indexes[count], found[count] = n - 1, sub(head, STAMP + 1)
    else
      shard.put(key, claim)
    end
  end
end
return {shard.now, indexes, found}
