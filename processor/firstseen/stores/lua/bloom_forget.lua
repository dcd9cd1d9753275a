-- Clear each digest's bits in its generation. This is part of a restore, so there are no pending claims yet.
for n = 1, #digests / 16 do
  local digest, number = record(n)
  for _, filter in ipairs(generation(number)) do
    search(filter, digest, function(page, place, field)
      local at = locate(page, place)
      if at then call('HSET', filter.key, field, sub(page, 1, at - 1) .. sub(page, at + #place)) end
    end)
  end
end
return {}
