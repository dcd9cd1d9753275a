-- Remove keys that are named like a pipeline's, unless that pipeline's epoch is here. Its workers would not notice
-- the loss, and would let duplicates through. Returns the keys that it left alone.
-- KEYS are pairs: the epoch key that would go with a key, then that key.
local really = ARGV[1] == '1'

local spared = {}
for i = 1, #KEYS, 2 do
  local epoch = redis.pcall('HMGET', KEYS[i], 'epoch', 'state', 'until')
  if epoch[1] and epoch[2] and epoch[3] then
    spared[#spared + 1] = KEYS[i + 1]
  elseif really then
    redis.call('UNLINK', KEYS[i + 1])
  end
end
return spared
