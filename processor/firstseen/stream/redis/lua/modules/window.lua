-- The rules by which a record meets its key's claims, in every store.
local layout = require('layout')

local window = {}

-- The position that names a claim's record, and its time. The claim begins at `at`, by default at the start.
function window.position_and_time(claims, at)
  local position, time = struct.unpack(layout.POSITION_AND_TIME, claims, at or 1)
  return position, time
end

function window.time_of(claim)
  return (select(2, window.position_and_time(claim)))
end

-- Rule *owner*: a redelivered record meets its own claim, which wins over any other.
function window.is_own(position, claimed_position)
  return position == claimed_position
end

-- Rule *neighbours*: a claim within a window of a record may lie this many buckets from the record's own.
function window.reach()
  return 1
end

return window
