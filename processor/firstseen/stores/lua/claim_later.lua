-- Judge records whose key has a head that does not settle the matter. Returns each one's original, or '' to keep it.
-- KEYS[2..] come in fours: a head, a bucket, and the buckets before and after. `fours` gives each record's, in 2 bytes.
local spans, claims, window_ms, fours = ARGV[4], ARGV[5], tonumber(ARGV[6]), ARGV[7]

local refusal = check_spans(spans)
if refusal then return refusal end

-- By name, so that a key with many records is read once and renewed once.
local keys, stored, renewed = KEYS, {}, {}
for first = 2, #keys, 1000 do
  local values = call('MGET', unpack(keys, first, math.min(first + 999, #keys)))
  for i = 1, #values do stored[keys[first + i - 1]] = values[i] end
end

local stamp, parse = sub(claims, 1, 4), struct.unpack

local function write(key, value)
  put(key, value)
  stored[key] = value
end

local function judge(first, at)
  local head_key = keys[first]
  local head = live_head(stored[head_key], stamp)
  if not head then
    write(head_key, sub(claims, at - 4, at + 23))
    return ''
  end
  local origin, time = parse('<c12i8', claims, at)
  local met, met_key
  for i = first, first + 3 do -- rule *neighbours*
    local rows, from = stored[keys[i]], i == first and 5 or 29
    if rows and (i == first or sub(rows, 1, 28) == head) then
      for other = from, #rows - 23, 24 do
        local other_position, other_time = parse('<c12i8', rows, other)
        if other_position == origin then -- rule *owner*: its own claim, which wins over any other
          met, met_key = '', keys[i]
        elseif not met and other_time - time < window_ms and time - other_time < window_ms then
          met, met_key = sub(rows, other, other + 23), keys[i]
        end
      end
    end
  end
  if not met then
    write(keys[first + 1], head .. sub(claims, at, at + 23))
  elseif met_key == head_key then
    renew(head_key)
    return met
  elseif not renewed[met_key] then
    renew(met_key)
    renewed[met_key] = true
  end
  if not renewed[head_key] then
    renew_head(head_key, head)
    renewed[head_key] = true
  end
  return met or ''
end

local originals = {}
for n = 1, #fours / 2 do originals[n] = judge(4 * parse('<I2', fours, 2 * n - 1) + 2, 28 * n - 23) end
return originals
