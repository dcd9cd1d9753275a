-- Which of the commands in ARGV this user may not run on KEYS[1]. None of them is run.
local key, refused = KEYS[1], {}
for _, command in ipairs(ARGV) do
  -- Some servers answer only for the right number of arguments.
  for count = 5, 0, -1 do
    local answered, allowed = pcall(redis.acl_check_cmd, command, unpack({key, key, key, key, key}, 1, count))
    if answered then
      if not allowed then refused[#refused + 1] = command end
      break
    end
  end
end
return refused
