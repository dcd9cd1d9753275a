-- Judge records in order. Returns the time, and the index and original of each duplicate: '' if a filter knew it.
-- KEYS[2..] are the generations' hashes, and `numbers` gives each record's generation among them.
local epoch_key, header, ranges, ranges_ahead = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local layers, digests, numbers, rows = ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local layout, shard, filters, window = require('layout'), require('shard'), require('filters'), require('window')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local sub, ROW, POSITION, reach = string.sub, layout.CLAIM_BYTES, layout.POSITION_BYTES, window.reach()
local record, generation, search, locate = filters.record, filters.generation, filters.search, filters.locate
local read_claims, write_claims = filters.read_claims, filters.write_claims

local function original_of(digest, own, row)
  local position, met = sub(row, 1, POSITION), nil
  for number = own - reach, own + reach do
    local near = generation(number)
    local claims = near and read_claims(near.pending, digest) or ''
    for at = 1, #claims, ROW do
      near.pending.used = true
      if window.is_own(position, sub(claims, at, at + POSITION - 1)) then return end
      met = met or sub(claims, at, at + ROW - 1)
    end
  end
  if met then return met end
  for number = own - reach, own + reach do
    local near = generation(number)
    for side = 1, near and #near or 0 do
      local filter = near[side]
      if filter.count and search(filter, digest, locate) then
        filters.touch(near, filter, digest)
        return ''
      end
    end
  end
  write_claims(generation(own).pending, digest, '', row)
end

filters.open({unpack(KEYS, 2)}, layers)
local indexes, originals = {}, {}
for n = 1, #digests / filters.DIGEST_BYTES do
  local digest, own = record(digests, numbers, n)
  local original = original_of(digest, own, sub(rows, ROW * (n - 1) + 1, ROW * n))
  if original then indexes[#indexes + 1], originals[#originals + 1] = n - 1, original end
end
filters.save()
return {shard.now, indexes, originals}
