-- Load journalled claims, however near they are to others of their key.
local borrowed = ARGV[7] == '1'

claim_heads(function(n, digest, home, head_at)
  local row, head = sub(rows, 24 * n - 23, 24 * n), row_at(pages[home], head_at)
  if row == head then return end
  local name, number = bucket_of(digest, head, row, 0)
  append(number, entry_of(name, n))
  -- After the window was widened, a bucket may be due many claims. Whatever is near one of them is near the earliest
  -- or the latest. A borrowed claim stays regardless, because its record has yet to find it.
  local found, at = {}, locate(pages[number], name, 1)
  while at and not borrowed do
    found[#found + 1] = {at = at, after = ms_between(row, row_at(pages[number], at))}
    at = locate(pages[number], name, at + SIZE)
  end
  if #found == 3 then
    table.sort(found, function(a, b) return a.after < b.after end)
    remove(number, found[2].at)
  end
  flag_head(digest, home)
end)
return {}
