-- Do nothing but open the shard, which tells waiting workers that its restorer lives.
local epoch_key, header = KEYS[1], ARGV[1]

return require('shard').open(epoch_key, header) or {}
