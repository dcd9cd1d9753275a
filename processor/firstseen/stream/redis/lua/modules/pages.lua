-- The table of the `compact` store: pages of fixed-size entries, least recently met first. Pages are split and merged
-- a few at a time (linear hashing), so that each holds about LOAD entries.
-- An entry is a digest, a short claim, and a trailer of 2 bytes: the tick at which it was last met, and a flag.
-- KEYS[2] describes the table, and the pages are dealt out among the hashes KEYS[3..]. All of them expire together.
local layout, shard = require('layout'), require('shard')
local call, sub, find, format, concat = redis.call, string.sub, string.find, string.format, table.concat
local byte, floor, min, pack, parse = string.byte, math.floor, math.min, struct.pack, struct.unpack
local TRAILER_AT = layout.DIGEST_BYTES + layout.SHORT_CLAIM_BYTES
-- Lua hashes every byte of a page that it is given or makes, so larger pages save little memory and cost much time.
local SIZE, LOAD, TICKS_A_TTL, TICKS = TRAILER_AT + 2, 10, 256, 32768
local SWEEPS_A_TTL, MOST_SWEPT = 8, 2000

-- Redis spends its time copying pages, which is much quicker while they are still in the CPU's cache.
local AT_ONCE = 64
local SPLIT_TOGETHER = 1024

local keys, table_key, hashes = KEYS, KEYS[2], #KEYS - 2
local loaded, changed = {}, {} -- by page number, since the last flush
local trailers = {} -- for an entry that is met now, by its flag
local count, claims, latest, swept, cursor, tick, expiring, expires
local power = 1 -- the largest power of two that is not above `count`
local added = 0

local pages = {ENTRY_BYTES = SIZE, key = table_key, trailers = trailers}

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
  -- Were the clock set back, new entries would look ancient.
  latest = math.max(shard.now, tonumber(call('HGET', table_key, 'latest') or 0))
  expires = shard.expiry and format('%.0f', call('PEXPIRETIME', table_key))
  if expires and claiming then renew() end
  local meta = call('HMGET', table_key, 'pages', 'claims', 'swept', 'cursor')
  count, claims = tonumber(meta[1] or 1), tonumber(meta[2] or 0)
  swept, cursor = tonumber(meta[3] or latest), tonumber(meta[4] or 0)
  tick = shard.expiry and floor(latest * TICKS_A_TTL / shard.ttl_ms) % TICKS or 0
  expiring = shard.expiry and shard.now > shard.until_ms
  trailers[false], trailers[true] = pack('<I2', 2 * tick), pack('<I2', 2 * tick + 1)
  while 2 * power <= count do power = 2 * power end
end

function pages.is_flagged(page, at)
  return byte(page, at + TRAILER_AT) % 2 == 1
end

-- Ticks wrap around, which can make an entry look younger than it is, but never older.
local function age(page, at)
  return (tick - floor(parse('<I2', page, at + TRAILER_AT) / 2)) % TICKS
end

local function write(number, page)
  loaded[number], changed[number] = page, true
end

local function without_expired(page)
  local at = 1
  while at < #page and age(page, at) > TICKS_A_TTL do at = at + SIZE end
  claims = claims - (at - 1) / SIZE
  return at > 1 and sub(page, at) or page
end

local function read(number)
  if not loaded[number] then
    local stored = call('HGET', keys[3 + number % hashes], pack('<I4', number)) or ''
    loaded[number] = expiring and without_expired(stored) or stored
    if loaded[number] ~= stored then changed[number] = true end
  end
  return loaded[number]
end
pages.read = read

local function store(key, ...)
  if call('HSET', key, ...) > 0 and expires then call('PEXPIREAT', key, expires) end
end

-- Write the pages that have changed, and let go of all.
local function flush()
  local writes = {} -- by hash
  for number in pairs(changed) do
    local hash, field, page = 3 + number % hashes, pack('<I4', number), loaded[number]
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
  for hash, pending in pairs(writes) do store(keys[hash], unpack(pending)) end
  loaded, changed = {}, {}
end

-- The page of the digest that begins at `at`.
function pages.number_of(digests, at)
  local number = parse('<I4', digests, at) % (2 * power)
  return number < count and number or number - power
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

-- Add an entry for each record whose digest has none. For the others, call `taken` with the record's number, its
-- digest, and the entry's page and place. `parts` parses a record into its digest, the entry's middle, and a name for
-- its tail, which is in `tails` or else comes from `tail_of`.
--
-- This is where Redis spends its time. One command for many pages is far quicker than one for each, so the records
-- of one hash should come together.
function pages.add_absent(records, size, parts, tails, tail_of, taken)
  local total, modulus, done = #records / size, 2 * power, 0
  local numbers, fields, writes, others = {}, {}, {}, {}
  flush()
  while done < total do
    local length, hash = 0, nil
    for i = 1, min(AT_ONCE, total - done) do
      local number = parse('<I4', records, size * (done + i - 1) + 1) % modulus
      if number >= count then number = number - power end
      if hash and number % hashes ~= hash then break end
      length, hash, numbers[i], fields[i] = i, number % hashes, number, pack('<I4', number)
    end
    local stored, current, written, met = call('HMGET', keys[3 + hash], unpack(fields, 1, length)), loaded, 0, 0
    for i = 1, length do
      local digest, middle, name = parse(parts, records, size * (done + i - 1) + 1)
      local number = numbers[i]
      local page = current[number] or expiring and without_expired(stored[i] or '') or stored[i] or ''
      if find(page, digest, 1, true) and locate(page, digest, 1) then
        others[met + 1], others[met + 2], met = i, digest, met + 2
        if page ~= stored[i] and not current[number] then changed[number] = true end
      else
        page = page .. digest .. middle .. (tails[name] or tail_of(name))
        writes[written + 1], writes[written + 2], written = fields[i], page, written + 2
      end
      current[number] = page
    end
    claims, added = claims + written / 2, added + written / 2
    if written > 0 then store(keys[3 + hash], unpack(writes, 1, written)) end
    for j = 1, met, 2 do
      local number, digest = numbers[others[j]], others[j + 1]
      taken(done + others[j], digest, number, locate(current[number], digest, 1))
    end
    flush()
    done = done + length
  end
end

function pages.remove(number, at)
  write(number, sub(loaded[number], 1, at - 1) .. sub(loaded[number], at + SIZE))
  claims = claims - 1
end

-- Rule *touch*: an entry that is met lives for another TTL.
function pages.touch(number, at, flag)
  local page = loaded[number]
  if sub(page, at + TRAILER_AT, at + SIZE - 1) ~= trailers[flag] then
    write(number, sub(page, 1, at - 1) .. sub(page, at + SIZE) .. sub(page, at, at + TRAILER_AT - 1) .. trailers[flag])
  end
end

-- Part a page's entries by one bit of their digests: the one whose value is `power`.
local function split(page, byte_at, bit)
  local stay, go, stays, goes = {}, {}, 0, 0
  local from, going = 1, false -- neighbours that go the same way are cut out together
  for at = 1, #page, SIZE do
    if (byte(page, at + byte_at) % (2 * bit) >= bit) ~= going then
      if going then
        goes, go[goes + 1] = goes + 1, sub(page, from, at - 1)
      else
        stays, stay[stays + 1] = stays + 1, sub(page, from, at - 1)
      end
      from, going = at, not going
    end
  end
  if going then go[goes + 1] = sub(page, from) else stay[stays + 1] = sub(page, from) end
  return concat(stay), concat(go)
end

-- Split pages until there are this many. Those of one hash are read together, and written together.
local function grow(wanted)
  flush()
  while count < wanted do
    local last, byte_at, bit = min(math.ceil(wanted), 2 * power, count + AT_ONCE * hashes) - power - 1, 0, power
    while bit >= 256 do byte_at, bit = byte_at + 1, bit / 256 end
    for first = count - power, min(count - power + hashes - 1, last) do
      local fields = {}
      for number = first, last, hashes do fields[#fields + 1] = pack('<I4', number) end
      for i, page in ipairs(call('HMGET', keys[3 + first % hashes], unpack(fields))) do
        local number, stay, go = first + (i - 1) * hashes, split(page or '', byte_at, bit)
        if go ~= '' then
          write(number, stay)
          write(number + power, go)
        end
      end
      flush()
    end
    count = last + power + 1
    if count == 2 * power then power = count end
  end
end

-- Make room for some of this many new entries, or a new table's only page would be copied for each of them.
function pages.expect(more)
  grow((claims + more) / LOAD / 4)
end

local function merge_last()
  count = count - 1
  if count < power then power = power / 2 end
  local entries, both = {}, read(count - power) .. read(count)
  for at = 1, #both, SIZE do entries[#entries + 1] = sub(both, at, at + SIZE - 1) end
  table.sort(entries, function(a, b) return age(a, 1) > age(b, 1) end)
  write(count - power, concat(entries))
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
  if claims / LOAD - count > min(count / 32, SPLIT_TOGETHER) then grow(claims / LOAD) end
  for _ = 1, min(count - 1.25 * claims / LOAD - 1, MOST_SWEPT / 4) do merge_last() end
  flush()
  local meta = {'pages', count, 'claims', claims, 'latest', latest, 'swept', swept, 'cursor', cursor}
  for i = 2, #meta, 2 do meta[i] = format('%.0f', meta[i]) end
  store(table_key, unpack(meta))
end

return pages
