-- Turn committed claims into bits. A borrowed claim stays exact: a bit set before the commit would drop its own record.
local rows, borrowed = ARGV[7], ARGV[8] == 'borrowed'

for n = 1, #digests / 16 do
  local digest, number = record(n)
  local filters, row = generation(number), sub(rows, 24 * n - 23, 24 * n)
  local claims = read_claims(filters.pending, digest)
  local at = locate(claims, row)
  if borrowed then
    if not at then write_claims(filters.pending, digest, claims, claims .. row) end
  else
    set_bit(filters, digest)
    if at then write_claims(filters.pending, digest, claims, sub(claims, 1, at - 1) .. sub(claims, at + 24)) end
  end
end
save()
return {}
