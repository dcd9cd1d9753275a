-- Write the entities in KEYS[2..] after their commit, unless another batch of these partitions has come between.
-- The states are packed one after another, each behind its length. An empty one is a tombstone.
-- ARGV[5..8], if given, are the arguments of `marks.copy`. The marks then move if and only if the states are written.
local epoch_key, header, ranges, stamp, states = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local shard = require('shard')

local refusal = shard.open(epoch_key, header) or shard.check_floor(ranges) or shard.check_level(ranges)
if refusal then return refusal end

-- Rule *keep-tombstones*: after a shed, a missing entity is looked up in the journal, which has its older state.
local keeps_tombstones = shard.has_shed()
local keys, sub, parse, put, at = KEYS, string.sub, struct.unpack, shard.put, 1
for i = 2, #keys do
  local size, first = parse('<I4', states, at)
  at = first + size
  if size > 0 or keeps_tombstones then
    put(keys[i], stamp .. sub(states, first, at - 1))
  else
    redis.call('UNLINK', keys[i])
  end
end
if ARGV[5] then require('marks').copy(unpack(ARGV, 5, 8)) end
return {}
