-- Copy committed marks, extend the epoch's lease, and leave it ready.
local progress, lease_ms = ARGV[4], ARGV[5] -- progress is "source offset caught_up" for some input partitions
local level_spans = ARGV[6] -- mode `changes`: these must start exactly at the marks held here

local refusal = check_spans(level_spans, true)
if refusal then return refusal end
for source, offset, caught_up in string.gmatch(progress, '(%d+) (%d+) (%d+)') do
  raise('o' .. source, offset)
  raise('t' .. source, caught_up)
end
if state ~= 'ready' then call('HSET', epoch_key, 'state', 'ready') end
if expiry then call('PEXPIREAT', epoch_key, lease_ms, 'GT') end
return {}
