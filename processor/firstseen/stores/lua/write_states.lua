-- Write the entities in KEYS[2..] after their commit, unless another batch of these partitions has come between.
-- The states are packed one after another, each behind its length. An empty one is a tombstone.
local spans, stamp, states = ARGV[4], ARGV[5], ARGV[6]

local refusal = check_spans(spans, true)
if refusal then return refusal end
local at = 1
for i = 2, #KEYS do
  local size = struct.unpack('<I4', states, at)
  if size == 0 then call('UNLINK', KEYS[i]) else put(KEYS[i], stamp .. sub(states, at + 4, at + 3 + size)) end
  at = at + 4 + size
end
return {}
