-- Clear each digest's bits in its generation. This is part of a restore, so there are no pending claims yet.
-- KEYS[2..] are the generations' hashes, and `numbers` gives each digest's generation among them.
local epoch_key, header, layers, digests, numbers = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local shard, filters = require('shard'), require('filters')

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

filters.open({unpack(KEYS, 2)}, layers)
for n = 1, #digests / filters.DIGEST_BYTES do
  local digest, number = filters.record(digests, numbers, n)
  filters.clear_bits(filters.generation(number), digest)
end
return {}
