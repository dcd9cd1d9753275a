-- Copy committed marks, extend the epoch's lease, and leave it ready.
local epoch_key, header = KEYS[1], ARGV[1]
local progress, lease_ms = ARGV[2], ARGV[3] -- progress is "source offset caught_up" for some input partitions
local journal_end, evictable = ARGV[4], ARGV[5] == '1'
local level_spans = ARGV[6] -- mode `changes`: these must start exactly at the marks held here
local shard, call = require('shard'), redis.call

local refusal = shard.open(epoch_key, header) or shard.check_floor(level_spans) or shard.check_level(level_spans)
if refusal then return refusal end
for source, offset, caught_up in string.gmatch(progress, '(%d+) (%d+) (%d+)') do
  shard.raise('o' .. source, offset)
  shard.raise('t' .. source, caught_up)
  shard.raise('r' .. source, journal_end)
end
shard.raise('journal', journal_end)
if evictable then call('HSET', epoch_key, 'evictable', 1) end
if shard.state ~= 'ready' then
  call('HSET', epoch_key, 'state', 'ready')
  call('HDEL', epoch_key, 'forgets', 'forget')
end
if shard.expiry then shard.prolong(epoch_key, lease_ms) end
return {}
