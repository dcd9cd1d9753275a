-- Judge records in order. Returns the time, and the index and original of each duplicate.
local spans = ARGV[7]

local refusal = accept_batch(spans)
if refusal then return refusal end

local function original_of(n, digest, home, head_at)
  local row, head = sub(rows, 24 * n - 23, 24 * n), row_at(pages[home], head_at)
  local origin, flagged = sub(row, 1, 12), byte(pages[home], head_at + 33) % 2 == 1
  touch(home, head_at, flagged)
  if sub(head, 1, 12) == origin then return end -- rule *owner*: a redelivery meets its own claim
  local met = math.abs(ms_between(row, head)) < window_ms and head
  local own, met_page, met_at
  for shift = -1, flagged and 1 or -2 do -- rule *neighbours*
    local name, number = bucket_of(digest, head, row, shift)
    local at = locate(read(number), name, 1)
    while at do
      local other = row_at(pages[number], at)
      if sub(other, 1, 12) == origin then -- rule *owner*: its own claim, which wins over any other
        own, met_page, met_at = true, number, at
      elseif not (met or own) and math.abs(ms_between(row, other)) < window_ms then
        met, met_page, met_at = other, number, at
      end
      at = locate(pages[number], name, at + SIZE)
    end
  end
  if met_page then
    touch(met_page, met_at, false)
  elseif not met then
    local name, number = bucket_of(digest, head, row, 0)
    append(number, entry_of(name, n))
    flag_head(digest, home)
  end
  return not own and met
end

local indexes, originals = {}, {}
claim_heads(function(n, digest, home, at)
  local original = original_of(n, digest, home, at)
  if original then indexes[#indexes + 1], originals[#originals + 1] = n - 1, original end
end)
return {now, indexes, originals}
