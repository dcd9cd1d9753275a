-- Write the entities in KEYS[2..] after their commit, unless another batch of these partitions has come between.
-- The states are packed one after another, each behind its length. An empty one is a tombstone.
local epoch_key, header, spans, stamp, states = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local shard = require('shard')

local refusal = shard.open(epoch_key, header) or shard.check_floor(spans) or shard.check_level(spans)
if refusal then return refusal end

local keys, sub, parse, put, at = KEYS, string.sub, struct.unpack, shard.put, 1
for i = 2, #keys do
  local size, first = parse('<I4', states, at)
  at = first + size
  if size == 0 then redis.call('UNLINK', keys[i]) else put(keys[i], stamp .. sub(states, first, at - 1)) end
end
return {}
