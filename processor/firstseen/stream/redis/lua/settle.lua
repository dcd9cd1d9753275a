-- Copy committed marks, extend the epoch's lease, and leave it ready. ARGV[2..5] are the arguments of `marks.copy`.
local epoch_key, header = KEYS[1], ARGV[1]
local ranges = ARGV[6] or '' -- only in mode `changes`, where they must start exactly at the marks held here
local shard = require('shard')

local refusal = shard.open(epoch_key, header) or shard.check_floor(ranges) or shard.check_level(ranges)
if refusal then return refusal end
require('marks').copy(unpack(ARGV, 2, 5))
return {}
