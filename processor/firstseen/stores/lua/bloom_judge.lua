-- Judge records in order. Returns the time, and the index and original of each duplicate: '' if a filter knew it.
local rows, spans = ARGV[7], ARGV[8]

local refusal = accept_batch(spans)
if refusal then return refusal end

local function original_of(digest, own, row)
  local origin, met = sub(row, 1, 12), nil
  for number = own - 1, own + 1 do -- rule *neighbours*
    local pending = generation(number) and generation(number).pending
    local claims = pending and read_claims(pending, digest) or ''
    for at = 1, #claims, 24 do
      pending.used = true
      if sub(claims, at, at + 11) == origin then return end -- rule *owner*: its own claim, which wins over any bit
      met = met or sub(claims, at, at + 23)
    end
  end
  if met then return met end
  for number = own - 1, own + 1 do
    local filters = generation(number)
    for side = 1, filters and 2 or 0 do
      local filter = filters[side]
      if filter.count and search(filter, digest, locate) then
        if filter == open_filter(filters) then filter.used = true else set_bit(filters, digest) end -- rule *touch*
        return ''
      end
    end
  end
  write_claims(generation(own).pending, digest, '', row)
end

local indexes, originals = {}, {}
for n = 1, #digests / 16 do
  local digest, own = record(n)
  local original = original_of(digest, own, sub(rows, 24 * n - 23, 24 * n))
  if original then indexes[#indexes + 1], originals[#originals + 1] = n - 1, original end
end
save()
return {now, indexes, originals}
