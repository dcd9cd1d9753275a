-- Remove each digest's pending claims and bits from its generation.
for n = 1, #digests / 16 do
  local digest, number = record(n)
  local filters = generation(number)
  local claims = read_claims(filters.pending, digest)
  if claims ~= '' then write_claims(filters.pending, digest, claims, '') end
  for _, filter in ipairs(filters) do
    search(filter, digest, function(page, place, field)
      local at = locate(page, place)
      if at then call('HSET', filter.key, field, sub(page, 1, at - 1) .. sub(page, at + #place)) end
    end)
  end
end
save()
return {}
