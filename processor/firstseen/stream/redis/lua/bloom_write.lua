-- Turn committed claims into bits. A borrowed claim stays exact: a bit set before the commit would drop its own record.
-- KEYS[2..] are the generations' hashes, and `numbers` gives each claim's generation among them.
local epoch_key, header, layers, digests, numbers = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local claims, borrowed = ARGV[5], ARGV[6] == '1'
local layout, shard, filters = require('layout'), require('shard'), require('filters')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

local sub, CLAIM, record, generation = string.sub, layout.CLAIM_BYTES, filters.record, filters.generation
local locate, set_bit = filters.locate, filters.set_bit
local read_claims, write_claims = filters.read_claims, filters.write_claims

filters.open({unpack(KEYS, 2)}, layers)
for n = 1, #digests / filters.DIGEST_BYTES do
  local digest, number = record(digests, numbers, n)
  local own, claim = generation(number), sub(claims, CLAIM * (n - 1) + 1, CLAIM * n)
  local held = read_claims(own.pending, digest)
  local at = locate(held, claim)
  if borrowed then
    if not at then write_claims(own.pending, digest, held, held .. claim) end
  else
    set_bit(own, digest)
    if at then write_claims(own.pending, digest, held, sub(held, 1, at - 1) .. sub(held, at + CLAIM)) end
  end
end
filters.save()
return {}
