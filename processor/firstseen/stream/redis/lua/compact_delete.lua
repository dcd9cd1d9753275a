-- Delete the heads of these digests. With none, this only sweeps.
local epoch_key, header, digests = KEYS[1], ARGV[1], ARGV[2]
local shard, pages, DIGEST = require('shard'), require('pages'), require('layout').DIGEST_BYTES

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

pages.open(false)
for first = 1, #digests, DIGEST do
  local home = pages.number_of(digests, first)
  local at = pages.locate(pages.read(home), string.sub(digests, first, first + DIGEST - 1), 1)
  if at then pages.remove(home, at) end
end
pages.save()
return {}
