-- The table of the `compact` store: one Redis hash, whose fields are pages of fixed-size entries, least recently met
-- first. Pages are split and merged one at a time (linear hashing), so that each holds about LOAD entries.
-- An entry is a digest, a short row, and a mark of 2 bytes: the tick at which it was last met, and a flag.
local layout, shard = require('layout'), require('shard')
local call, sub, find, format, concat = redis.call, string.sub, string.find, string.format, table.concat
local floor, pack, parse = math.floor, struct.pack, struct.unpack
local MARK_AT = layout.DIGEST_BYTES + layout.SHORT_ROW_BYTES
local SIZE, LOAD, TICKS_A_TTL, TICKS = MARK_AT + 2, 20, 256, 32768
local SWEEPS_A_TTL, MOST_SWEPT, MOST_FIELDS = 8, 2000, 1000

local loaded, changed = {}, {} -- by page number
local marks = {} -- for an entry that is met now, by its flag
local table_key, count, claims, latest, swept, cursor, tick, expiring
local span = 1 -- the largest power of two that is not above `count`

local pages = {ENTRY_BYTES = SIZE, loaded = loaded, marks = marks}

-- Call this first.
function pages.open(key)
  local meta = call('HMGET', key, 'pages', 'claims', 'latest', 'swept', 'cursor')
  table_key, pages.key, count, claims = key, key, tonumber(meta[1] or 1), tonumber(meta[2] or 0)
  latest = math.max(shard.now, tonumber(meta[3] or 0)) -- were the clock set back, new marks would look ancient
  swept, cursor = tonumber(meta[4] or latest), tonumber(meta[5] or 0)
  tick = shard.expiry and floor(latest * TICKS_A_TTL / shard.ttl_ms) % TICKS or 0
  expiring = shard.expiry and shard.now > shard.until_ms
  marks[false], marks[true] = pack('<I2', 2 * tick), pack('<I2', 2 * tick + 1)
  while 2 * span <= count do span = 2 * span end
end

function pages.is_flagged(page, at)
  return string.byte(page, at + MARK_AT) % 2 == 1
end

-- Ticks wrap around, which can make an entry look younger than it is, but never older.
local function age(page, at)
  return (tick - floor(parse('<I2', page, at + MARK_AT) / 2)) % TICKS
end

local function write(number, page)
  loaded[number], changed[number] = page, true
end

local function admit(number, page)
  local at = 1
  while expiring and at < #page and age(page, at) > TICKS_A_TTL do at = at + SIZE end
  if at == 1 then loaded[number] = page else write(number, sub(page, at)) end
  claims = claims - (at - 1) / SIZE
end

local function read(number)
  if not loaded[number] then admit(number, call('HGET', table_key, pack('<I4', number)) or '') end
  return loaded[number]
end
pages.read = read

-- One command for many pages takes far less time than one for each.
function pages.read_ahead(numbers)
  for first = 1, #numbers, MOST_FIELDS do
    local fields = {}
    for i = first, math.min(first + MOST_FIELDS - 1, #numbers) do fields[i - first + 1] = pack('<I4', numbers[i]) end
    for i, page in ipairs(call('HMGET', table_key, unpack(fields))) do
      if not loaded[numbers[first + i - 1]] then admit(numbers[first + i - 1], page or '') end
    end
  end
end

-- The page of the digest that begins at `at`.
function pages.number_of(digests, at)
  local number = parse('<I4', digests, at) % (2 * span)
  return number < count and number or number - span
end

function pages.locate(page, digest, from)
  local at = find(page, digest, from, true)
  while at and at % SIZE ~= 1 do at = find(page, digest, at + 1, true) end
  return at
end

function pages.append(number, entry)
  loaded[number], changed[number], claims = read(number) .. entry, true, claims + 1
end

function pages.remove(number, at)
  write(number, sub(loaded[number], 1, at - 1) .. sub(loaded[number], at + SIZE))
  claims = claims - 1
end

-- Rule *touch*: an entry that is met lives for another TTL.
function pages.touch(number, at, flag)
  local page = loaded[number]
  if sub(page, at + MARK_AT, at + SIZE - 1) ~= marks[flag] then
    write(number, sub(page, 1, at - 1) .. sub(page, at + SIZE) .. sub(page, at, at + MARK_AT - 1) .. marks[flag])
  end
end

local function grow(wanted)
  while count < wanted do
    local page, stay, go = read(count - span), {}, {}
    for at = 1, #page, SIZE do
      local half = parse('<I4', page, at) % (2 * span) == count and go or stay
      half[#half + 1] = sub(page, at, at + SIZE - 1)
    end
    write(count - span, concat(stay))
    write(count, concat(go))
    count = count + 1
    if count == 2 * span then span = count end
  end
end

-- Make room for some of this many new entries, or a new table's only page would be copied for each of them.
function pages.expect(more)
  grow((claims + more) / LOAD / 4)
end

local function merge_last()
  count = count - 1
  if count < span then span = span / 2 end
  local entries, both = {}, read(count - span) .. read(count)
  for at = 1, #both, SIZE do entries[#entries + 1] = sub(both, at, at + SIZE - 1) end
  table.sort(entries, function(a, b) return age(a, 1) > age(b, 1) end)
  write(count - span, concat(entries))
  write(count, '')
end

-- Reading a page drops its expired entries. This reads the pages that no record leads to.
local function sweep()
  local numbers = {}
  for i = 1, math.min(count * (latest - swept) * SWEEPS_A_TTL / shard.ttl_ms, count, MOST_SWEPT) do
    cursor, swept = (cursor + 1) % count, latest
    numbers[i] = cursor
  end
  pages.read_ahead(numbers)
end

-- Call this last. `claimed` says that the script made or met claims, which the table must outlive.
function pages.save(claimed)
  if expiring then sweep() end
  if claims == 0 then return call('UNLINK', table_key) end
  grow(claims / LOAD)
  for _ = 1, math.min(count - 1.25 * claims / LOAD - 1, MOST_SWEPT / 4) do merge_last() end
  local fields = {'pages', count, 'claims', claims, 'latest', latest, 'swept', swept, 'cursor', cursor}
  for i = 2, #fields, 2 do fields[i] = format('%.0f', fields[i]) end
  local size = #fields
  for number in pairs(changed) do
    if size == 2 * MOST_FIELDS then
      call('HSET', table_key, unpack(fields))
      fields, size = {}, 0
    end
    if loaded[number] == '' then
      call('HDEL', table_key, pack('<I4', number))
    else
      fields[size + 1], fields[size + 2], size = pack('<I4', number), loaded[number], size + 2
    end
  end
  if size > 0 then call('HSET', table_key, unpack(fields)) end
  if claimed and shard.expiry then
    call('PEXPIREAT', table_key, format('%.0f', math.max(latest + shard.ttl_ms, tonumber(shard.expiry))))
  end
end

return pages
