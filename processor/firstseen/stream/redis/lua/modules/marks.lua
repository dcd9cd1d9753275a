-- Copying committed marks into a shard's epoch key.
local shard, call = require('shard'), redis.call

local marks = {}

-- Also extend the epoch's lease, and leave it ready. `progress` is "source offset caught_up" for some input partitions.
function marks.copy(progress, lease_ms, journal_end, evictable)
  for source, offset, caught_up in string.gmatch(progress, '(%d+) (%d+) (%d+)') do
    shard.raise('o' .. source, offset)
    shard.raise('t' .. source, caught_up)
    shard.raise('r' .. source, journal_end)
  end
  shard.raise('journal', journal_end)
  if evictable == '1' then call('HSET', shard.key, 'evictable', 1) end
  if shard.state ~= 'ready' then
    call('HSET', shard.key, 'state', 'ready')
    call('HDEL', shard.key, 'forgets', 'forget')
  end
  if shard.expiry then shard.prolong(shard.key, lease_ms) end
end

return marks
