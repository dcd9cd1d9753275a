-- Load journalled claims, however near they are to others of their key.
local epoch_key, header = KEYS[1], ARGV[1]
local records, claims, window_ms, borrowed = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1'
local shard, window, pages, entries = require('shard'), require('window'), require('pages'), require('entries')
local CLAIM = require('layout').CLAIM_BYTES

local refusal = shard.open(epoch_key, header)
if refusal then return refusal end

entries.claim_heads(records, function(n, digest, home, head_at)
  local claim, head = string.sub(claims, CLAIM * (n - 1) + 1, CLAIM * n), entries.claim_at(pages.read(home), head_at)
  if claim == head then return end
  local time = window.time_of(claim)
  local name, number = entries.bucket_of(digest, head, time, window_ms, 0)
  local page = pages.read(number)
  local found, at = {}, pages.locate(page, name, 1)
  while at do
    local other = entries.claim_at(page, at)
    if other == claim then return end
    found[#found + 1] = {at = at, time = window.time_of(other)}
    at = pages.locate(page, name, at + pages.ENTRY_BYTES)
  end
  found[#found + 1] = {at = #page + 1, time = time}
  entries.add(name, number, records, n)
  -- After the window was widened, a bucket may be due many claims. Whatever is near one of them is near the earliest
  -- or the latest. A borrowed claim stays regardless, because its record has yet to find it.
  if #found == 3 and not borrowed then
    table.sort(found, function(a, b) return a.time < b.time end)
    pages.remove(number, found[2].at)
  end
  entries.flag_head(digest, home)
end)
return {}
