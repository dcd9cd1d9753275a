-- Read the entities in KEYS[2..], provided that every committed batch of these partitions has been applied.
local spans = ARGV[4]

local refusal = check_spans(spans, true, -1)
if refusal then return refusal end
return {now, #KEYS > 1 and call('MGET', unpack(KEYS, 2)) or {}}
