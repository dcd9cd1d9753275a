-- Judge records whose key has a head that does not settle the matter. Returns each one's original, or '' to keep it.
-- KEYS[2..] are four for each record: the head, its own bucket, and the buckets before and after.
local spans, claims, window_ms = ARGV[4], ARGV[5], tonumber(ARGV[6])

local refusal = check_spans(spans)
if refusal then return refusal end

local function judge(first, claim)
  local head_key, row = KEYS[first], sub(claim, 5)
  local stored = call('MGET', head_key, KEYS[first + 1], KEYS[first + 2], KEYS[first + 3])
  local head = live_head(stored[1], sub(claim, 1, 4))
  if not head then
    put(head_key, claim)
    return ''
  end
  local origin, time = sub(row, 1, 12), time_of(row)
  local met, met_key
  local function meet(other, key)
    if sub(other, 1, 12) == origin then -- rule *owner*: its own claim, which wins over any other
      met, met_key = '', key
    elseif not met and math.abs(time_of(other) - time) < window_ms then
      met, met_key = other, key
    end
  end
  meet(sub(head, 5), head_key)
  for i = first + 1, first + 3 do -- rule *neighbours*
    local bucket = stored[i - first + 1]
    if bucket then
      for _, other in ipairs(rows_of(bucket, head)) do meet(other, KEYS[i]) end
    end
  end
  if met then renew(met_key) else put(KEYS[first + 1], head .. row) end
  if met_key ~= head_key then renew_head(head_key, head) end
  return met or ''
end

local originals = {}
for n = 1, #claims / 28 do originals[n] = judge(4 * n - 2, sub(claims, 28 * n - 27, 28 * n)) end
return originals
