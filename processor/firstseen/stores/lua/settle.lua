-- Copy committed marks, extend the epoch's lease, and leave it ready.
local epoch_key, header = KEYS[1], ARGV[1]
local progress, lease_ms = ARGV[2], ARGV[3] -- progress is "source offset caught_up" for some input partitions
local level_spans = ARGV[4] -- mode `changes`: these must start exactly at the marks held here
local shard = require('shard')

local refusal = shard.open(epoch_key, header) or shard.check_floor(level_spans) or shard.check_level(level_spans)
if refusal then return refusal end
for source, offset, caught_up in string.gmatch(progress, '(%d+) (%d+) (%d+)') do
  shard.raise('o' .. source, offset)
  shard.raise('t' .. source, caught_up)
end
redis.call('HSET', epoch_key, 'state', 'ready')
if shard.expiry then shard.lease(epoch_key, lease_ms, 'GT') end
return {}
