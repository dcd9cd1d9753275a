-- The table of the `compact` store: pages of fixed-size entries, least recently met first. Pages are split and merged
-- one at a time (linear hashing), so that each holds about LOAD entries.
-- An entry is a digest, a short row, and a mark of 2 bytes: the tick at which it was last met, and a flag.
-- KEYS[2] describes the table, and the pages are dealt out among the hashes KEYS[3..]. All of them expire together.
local layout, shard = require('layout'), require('shard')
local call, sub, find, format, concat = redis.call, string.sub, string.find, string.format, table.concat
local floor, min, pack, parse = math.floor, math.min, struct.pack, struct.unpack
local MARK_AT = layout.DIGEST_BYTES + layout.SHORT_ROW_BYTES
local SIZE, LOAD, TICKS_A_TTL, TICKS = MARK_AT + 2, 14, 256, 32768
local SWEEPS_A_TTL, MOST_SWEPT = 8, 2000

-- Redis spends its time copying pages, which is much quicker while they are still in the CPU's cache.
local AT_ONCE = 64

local keys, table_key, hashes = KEYS, KEYS[2], #KEYS - 2
local loaded, changed, fields = {}, {}, {} -- by page number, since the last flush
local marks = {} -- for an entry that is met now, by its flag
local count, claims, latest, swept, cursor, tick, expiring, expires
local span = 1 -- the largest power of two that is not above `count`
local added = 0

local pages = {ENTRY_BYTES = SIZE, AT_ONCE = AT_ONCE, key = table_key, marks = marks}

-- The keys must outlive every entry, so once in each tick their expiry moves on.
local function renew()
  local due = math.max(math.ceil((floor(latest * TICKS_A_TTL / shard.ttl_ms) + 1) * shard.ttl_ms / TICKS_A_TTL)
    + shard.ttl_ms, shard.until_ms)
  if due <= tonumber(expires) then return end
  expires = format('%.0f', due)
  call('PEXPIREAT', table_key, expires)
  for i = 3, 2 + min(hashes, tonumber(call('HGET', table_key, 'pages') or 0)) do call('PEXPIREAT', keys[i], expires) end
end

-- Call this first. `claiming` says that the script makes or meets claims.
function pages.open(claiming)
  -- Were the clock set back, new marks would look ancient.
  latest = math.max(shard.now, tonumber(call('HGET', table_key, 'latest') or 0))
  expires = shard.expiry and format('%.0f', call('PEXPIRETIME', table_key))
  if expires and claiming then renew() end
  local meta = call('HMGET', table_key, 'pages', 'claims', 'swept', 'cursor')
  count, claims = tonumber(meta[1] or 1), tonumber(meta[2] or 0)
  swept, cursor = tonumber(meta[3] or latest), tonumber(meta[4] or 0)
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

local function drop_expired(number)
  local page, at = loaded[number], 1
  while at < #page and age(page, at) > TICKS_A_TTL do at = at + SIZE end
  if at > 1 then write(number, sub(page, at)) end
  claims = claims - (at - 1) / SIZE
end

local function read(number)
  if not loaded[number] then
    loaded[number] = call('HGET', keys[3 + number % hashes], pack('<I4', number)) or ''
    if expiring then drop_expired(number) end
  end
  return loaded[number]
end
pages.read = read

-- One command for many pages takes far less time than one for each, so those of one hash should come together.
local function read_ahead(numbers)
  local names, wanted, size = {}, {}, 0
  for i = 1, #numbers do
    local number = numbers[i]
    local hash, following = number % hashes, numbers[i + 1]
    if not (loaded[number] or fields[number]) then
      local field = pack('<I4', number)
      size = size + 1
      names[size], wanted[size], fields[number] = field, number, field
    end
    if size > 0 and (not following or following % hashes ~= hash) then
      local found = call('HMGET', keys[3 + hash], unpack(names, 1, size))
      for j = 1, size do
        loaded[wanted[j]] = found[j] or ''
        if expiring then drop_expired(wanted[j]) end
      end
      size = 0
    end
  end
end
pages.read_ahead = read_ahead

-- Write the pages that have changed, and let go of all.
local function flush()
  local writes = {} -- by hash
  for number in pairs(changed) do
    local hash, field, page = 3 + number % hashes, fields[number] or pack('<I4', number), loaded[number]
    local pending = writes[hash]
    if page == '' then
      call('HDEL', keys[hash], field)
    elseif pending then
      local size = #pending
      pending[size + 1], pending[size + 2] = field, page
    else
      writes[hash] = {field, page}
    end
  end
  for hash, pending in pairs(writes) do
    if call('HSET', keys[hash], unpack(pending)) > 0 and expires then call('PEXPIREAT', keys[hash], expires) end
  end
  loaded, changed, fields = {}, {}, {}
end
pages.flush = flush

-- The page of the digest that begins at `at`.
function pages.number_of(digests, at)
  local number = parse('<I4', digests, at) % (2 * span)
  return number < count and number or number - span
end

local function locate(page, digest, from)
  local at = find(page, digest, from, true)
  while at and at % SIZE ~= 1 do at = find(page, digest, at + 1, true) end
  return at
end
pages.locate = locate

-- Add an entry, which comes in three parts so that the page is copied only once.
function pages.append(number, digest, middle, tail)
  loaded[number], changed[number], claims = read(number) .. digest .. middle .. tail, true, claims + 1
end

-- Like `append` to a page that was read ahead, unless it has the digest. Then this returns where.
function pages.insert(number, digest, middle, tail)
  local page = loaded[number]
  local at = find(page, digest, 1, true) and locate(page, digest, 1)
  if at then return at end
  loaded[number], changed[number], claims, added = page .. digest .. middle .. tail, true, claims + 1, added + 1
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
    local page, stay, go, modulus = read(count - span), {}, {}, 2 * span
    local run, from = stay, 1 -- neighbours that go the same way are cut out together
    for at = 1, #page + 1, SIZE do
      local half = at < #page and (parse('<I4', page, at) % modulus == count and go or stay)
      if half ~= run then run[#run + 1], run, from = sub(page, from, at - 1), half, at end
    end
    write(count - span, concat(stay))
    write(count, concat(go))
    count = count + 1
    if count == modulus then span = count end
    if count % AT_ONCE == 0 then flush() end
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

-- Reading a page drops its expired entries. New keys lead to pages at random, and this makes up for any lack of them.
local function sweep()
  local due = count * (latest - swept) * SWEEPS_A_TTL / shard.ttl_ms - added
  if due <= 0 then swept = latest end
  for _ = 1, min(due, count, MOST_SWEPT) do
    cursor, swept = (cursor + 1) % count, latest
    read(cursor)
  end
end

-- Call this last.
function pages.save()
  if expiring then sweep() end
  if claims == 0 then return call('UNLINK', unpack(keys, 2, 2 + min(hashes, count))) end
  grow(claims / LOAD)
  for _ = 1, min(count - 1.25 * claims / LOAD - 1, MOST_SWEPT / 4) do merge_last() end
  flush()
  local meta = {'pages', count, 'claims', claims, 'latest', latest, 'swept', swept, 'cursor', cursor}
  for i = 2, #meta, 2 do meta[i] = format('%.0f', meta[i]) end
  if call('HSET', table_key, unpack(meta)) > 0 and expires then call('PEXPIREAT', table_key, expires) end
end

return pages
