-- Add one barrier to each list in KEYS[2..], and return the time. Under one stamp, lists only ever merge.
-- Each comes behind its floor, the offset below which its partition is decided. Down there, only the latest matters.
local epoch_key, header, stamp, additions = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local highest = ARGV[4] -- "source offset" for the last barrier of each input partition
local lives = tonumber(ARGV[5]) -- how many TTLs a barrier lasts
local layout, shard = require('layout'), require('shard')
local SIZE = layout.BARRIER_BYTES

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

local function merged(list, floor)
  local kept, latest, latest_offset = {}, '', -1
  for at = 1, #list, SIZE do
    local _, offset = struct.unpack(layout.CHECKSUM_AND_OFFSET, list, at)
    local barrier = string.sub(list, at, at + SIZE - 1)
    if offset >= floor then
      kept[#kept + 1] = barrier
    elseif offset >= latest_offset then
      latest, latest_offset = barrier, offset
    end
  end
  return latest .. table.concat(kept)
end

local at, expiry = 1, string.format('%.0f', shard.expiry_ms + (lives - 1) * shard.ttl_ms)
for i = 2, #KEYS do
  local floor, first = struct.unpack('<I8', additions, at)
  at = first + SIZE
  local list, barrier = redis.call('GET', KEYS[i]) or '', string.sub(additions, first, at - 1)
  if string.sub(list, 1, #stamp) ~= stamp then -- rule *stamp*: a record that was kept then may be dropped now
    list = stamp .. barrier
  elseif not string.find(list, barrier, 1, true) then
    list = stamp .. merged(string.sub(list, #stamp + 1) .. barrier, floor)
  end
  shard.put(KEYS[i], list, expiry)
end
for source, offset in string.gmatch(highest, '(%d+) (%d+)') do shard.raise('b' .. source, offset) end
return {shard.now}
