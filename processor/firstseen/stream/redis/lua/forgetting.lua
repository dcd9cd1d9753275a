-- Note that a `forget` begins (1) or has ended (-1). Its entry reaches the journal before its keys are deleted here,
-- so the checkpoint could otherwise pass an entry whose deletions a failover then loses.
local epoch_key, header, change, journal_end = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local call = redis.call

local refusal = require('shard').open(epoch_key, header)
if refusal then return refusal end
local earliest = call('HGET', epoch_key, 'forget')
if call('HINCRBY', epoch_key, 'forgets', change) <= 0 then
  call('HDEL', epoch_key, 'forgets', 'forget')
elseif not earliest or tonumber(journal_end) < tonumber(earliest) then
  call('HSET', epoch_key, 'forget', journal_end)
end
return {}
