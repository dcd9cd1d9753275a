-- Judge records in order. Returns the time, and the index and original of each duplicate: '' if a filter knew it.
-- KEYS[2..] are the generations' hashes, and `numbers` gives each record's generation among them.
local epoch_key, header, ranges, ranges_ahead = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local layers, digests, numbers, claims = ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local layout, shard, filters, window = require('layout'), require('shard'), require('filters'), require('window')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local sub, CLAIM, POSITION, reach = string.sub, layout.CLAIM_BYTES, layout.POSITION_BYTES, window.reach()
local record, generation, search, locate = filters.record, filters.generation, filters.search, filters.locate
local read_claims, write_claims = filters.read_claims, filters.write_claims

local function original_of(digest, own, claim)
  local position, met = sub(claim, 1, POSITION), nil
  for number = own - reach, own + reach do
    local near = generation(number)
    local pending = near and read_claims(near.pending, digest) or ''
    for at = 1, #pending, CLAIM do
      near.pending.used = true
      if window.is_own(position, sub(pending, at, at + POSITION - 1)) then return end
      met = met or sub(pending, at, at + CLAIM - 1)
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
  write_claims(generation(own).pending, digest, '', claim)
end

filters.open({unpack(KEYS, 2)}, layers)
local indexes, originals = {}, {}
for n = 1, #digests / filters.DIGEST_BYTES do
  local digest, own = record(digests, numbers, n)
  local original = original_of(digest, own, sub(claims, CLAIM * (n - 1) + 1, CLAIM * n))
  if original then indexes[#indexes + 1], originals[#originals + 1] = n - 1, original end
end
filters.save()
return {shard.now, indexes, originals}
