-- The buckets of --sliding. One is the head it was made under, and then spans: an original's row, and the times of the
-- earliest and the latest of its records in that bucket. Those are under a window apart, so a span has no gap.
local layout, shard, heads = require('layout'), require('shard'), require('heads')
local sub, STAMPED, POSITION = string.sub, layout.STAMPED_BYTES, layout.POSITION_BYTES
local SPAN, SPAN_BYTES = '<c' .. layout.ROW_BYTES .. 'i8i8', layout.ROW_BYTES + 16

local spans = {}

function spans.make(row, earliest, latest)
  return {row = row, position = sub(row, 1, POSITION), earliest = earliest, latest = latest}
end

function spans.read(head, bucket)
  local found = {}
  for at = STAMPED + 1, heads.owns(head, bucket) and #bucket or 0, SPAN_BYTES do
    found[#found + 1] = spans.make(struct.unpack(SPAN, bucket, at))
  end
  return found
end

function spans.write(key, head, list)
  local parts = {head}
  for i = 1, #list do parts[i + 1] = struct.pack(SPAN, list[i].row, list[i].earliest, list[i].latest) end
  shard.put(key, table.concat(parts))
end

function spans.find(list, row)
  for i = 1, #list do
    if list[i].row == row then return list[i] end
  end
end

-- Rule *widen*: a copy is dropped, and the next one is measured from it.
function spans.widen(list, row, time)
  local span = spans.find(list, row)
  if not span then
    list[#list + 1] = spans.make(row, time, time)
  elseif time > span.latest then
    span.latest = time
  elseif time < span.earliest then
    span.earliest = time
  end
end

return spans
