-- Delete the heads of these digests. With none, this only sweeps.
local digests = ARGV[4]

for first = 1, #digests, 16 do
  local home = page_of(digests, first)
  local at = locate(read(home), sub(digests, first, first + 15), 1)
  if at then remove(home, at) end
end
save(false)
return {}
