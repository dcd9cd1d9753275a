-- Judge records in order. Returns the time, and the index and original of each duplicate.
local epoch_key, header, ranges, ranges_ahead = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local records, claims, window_ms = ARGV[4], ARGV[5], tonumber(ARGV[6])
local layout, shard, window = require('layout'), require('shard'), require('window')
local pages, entries = require('pages'), require('entries')

local refusal = shard.open(epoch_key, header) or shard.accept_batch(ranges, ranges_ahead)
if refusal then return refusal end

local abs, parse, is_own, reach = math.abs, struct.unpack, window.is_own, window.reach()
local read, locate, claim_at, CLAIM = pages.read, pages.locate, entries.claim_at, layout.CLAIM_BYTES
local POSITION_AND_TIME = layout.POSITION_AND_TIME

local function original_of(n, digest, home, head_at)
  local position, time = parse(POSITION_AND_TIME, claims, CLAIM * (n - 1) + 1)
  local head, flagged = claim_at(read(home), head_at), pages.is_flagged(read(home), head_at)
  local head_position, head_time = parse(POSITION_AND_TIME, head)
  pages.touch(home, head_at, flagged)
  if is_own(position, head_position) then return end
  local met = abs(head_time - time) < window_ms and head
  local own, met_page, met_at
  for shift = -reach, flagged and reach or -reach - 1 do
    local name, number = entries.bucket_of(digest, head, time, window_ms, shift)
    local at = locate(read(number), name, 1)
    while at do
      local other = claim_at(read(number), at)
      local other_position, other_time = parse(POSITION_AND_TIME, other)
      if is_own(position, other_position) then
        own, met_page, met_at = true, number, at
      elseif not (met or own) and abs(other_time - time) < window_ms then
        met, met_page, met_at = other, number, at
      end
      at = locate(read(number), name, at + pages.ENTRY_BYTES)
    end
  end
  if met_page then
    pages.touch(met_page, met_at, false)
  elseif not met then
    local name, number = entries.bucket_of(digest, head, time, window_ms, 0)
    entries.add(name, number, records, n)
    entries.flag_head(digest, home)
  end
  return not own and met
end

local indexes, originals = {}, {}
entries.claim_heads(records, function(n, digest, home, at)
  local original = original_of(n, digest, home, at)
  if original then indexes[#indexes + 1], originals[#originals + 1] = n - 1, original end
end)
return {shard.now, indexes, originals}
