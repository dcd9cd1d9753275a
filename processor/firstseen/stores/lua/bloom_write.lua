-- Record committed claims. Only these may become bits: a bit that was set sooner would drop its own record.
local rows, kind = ARGV[7], ARGV[8] -- 'settled' after a commit; 'published' or 'borrowed' in a restore

for n = 1, #digests / 16 do
  local digest, number = record(n)
  local filters, row = generation(number), sub(rows, 24 * n - 23, 24 * n)
  local claims = read_claims(filters.pending, digest)
  local at = locate(claims, row)
  if kind == 'published' then
    set_bit(filters, digest)
  elseif kind == 'borrowed' and not at then
    write_claims(filters.pending, digest, claims, claims .. row)
  elseif kind == 'settled' and at then -- or else the key was forgotten in the meantime
    set_bit(filters, digest)
    write_claims(filters.pending, digest, claims, sub(claims, 1, at - 1) .. sub(claims, at + 24))
  end
end
save()
return {}
