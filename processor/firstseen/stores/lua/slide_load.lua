-- Under --sliding, load journalled copies, each a row and then its original's. KEYS[2..] are each one's head and bucket.
-- If they are `anchored`, the head and bucket of its original follow, and it is loaded only if that is there.
local epoch_key, header, stamp, copies = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local borrowed, anchored = ARGV[4] == '1', ARGV[5] == '1'
local layout, shard, heads, window = require('layout'), require('shard'), require('heads'), require('window')
local spans = require('spans')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

local sub, ROW, MOST_SPANS = string.sub, layout.ROW_BYTES, 8

-- After a warm-up, or once the window is widened, a bucket may be due many originals. Whatever is near one of them is
-- near the earliest or the latest.
local function outermost(list)
  local earliest, latest = list[1], list[1]
  for _, span in ipairs(list) do
    if span.earliest < earliest.earliest then earliest = span end
    if span.latest > latest.latest then latest = span end
  end
  return earliest == latest and {earliest} or {earliest, latest}
end

local function load(first, row, original)
  local head_key, bucket_key, claim = KEYS[first], KEYS[first + 1], stamp .. original
  local stored_head, bucket = unpack(redis.call('MGET', head_key, bucket_key))
  local head = heads.live(stored_head, stamp)
  if anchored and head ~= claim then
    if not (head and spans.find(spans.read(head, redis.call('GET', KEYS[first + 3])), original)) then return end
  end
  if row == original and (head or claim) == claim then return head or shard.put(head_key, claim) end
  head = head or claim
  local list = spans.read(head, bucket)
  spans.widen(list, original, window.time_of(row))
  spans.write(bucket_key, head, #list > MOST_SPANS and not borrowed and outermost(list) or list)
  heads.flag(head_key, head)
end

for n = 0, #copies / (2 * ROW) - 1 do
  local at = 2 * ROW * n
  load(2 + n * (anchored and 4 or 2), sub(copies, at + 1, at + ROW), sub(copies, at + ROW + 1, at + 2 * ROW))
end
return {}
