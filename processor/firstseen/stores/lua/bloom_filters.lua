-- The generations of the `bloom` store. KEYS[2..] are three hashes for each: its pending claims, and two filters.
-- A filter is a very sparse Bloom filter with one bit a key, so a page lists the places of its set bits. Once a layer
-- of pages is full, keys go to a larger one with longer places.
local digests, generation_of, layout = ARGV[4], ARGV[5], ARGV[6] -- a digest is 6 bytes of page and 10 of place
local find, pack, parse = string.find, struct.pack, struct.unpack

local layers = {}
for before, first_page, pages, width in string.gmatch(layout, '(%d+) (%d+) (%d+) (%d+)') do
  layers[#layers + 1] = {
    before = tonumber(before), first_page = tonumber(first_page), pages = tonumber(pages), width = tonumber(width),
  }
end

local hashes = {}

-- What is known of KEYS[index]. Its `count` is nil while it does not exist.
local function open(index)
  if not hashes[index] then
    local key = KEYS[index]
    local fields = call('HMGET', key, 'epoch', 'count', 'sealed')
    if fields[1] and fields[1] ~= epoch then -- rule *stamp*: the restore has loaded whatever was committed
      call('UNLINK', key)
      fields = {}
    end
    hashes[index] = {key = key, count = tonumber(fields[2] or ''), sealed = tonumber(fields[3] or 0)}
  end
  return hashes[index]
end

local generations = {}

local function generation(number)
  if not generations[number] and KEYS[3 * number + 1] and number > 0 then
    generations[number] = {pending = open(3 * number - 1), open(3 * number), open(3 * number + 1)}
  end
  return generations[number]
end

local function record(n)
  return sub(digests, 16 * n - 15, 16 * n), (parse('<I2', generation_of, 2 * n - 1))
end

local function count(hash, change)
  hash.count, hash.used = (hash.count or 0) + change, true
end

local function locate(list, item)
  local at = find(list, item, 1, true)
  while at and (at - 1) % #item ~= 0 do at = find(list, item, at + 1, true) end
  return at
end

local function read_page(filter, layer, digest)
  local field = pack('<I4', layer.first_page + parse('<I6', digest) % layer.pages)
  return call('HGET', filter.key, field) or '', sub(digest, 7, 6 + layer.width), field
end

-- Calls `visit` with the page, the digest's place and the page's field in each layer, until it returns something.
local function search(filter, digest, visit)
  for _, layer in ipairs(layers) do
    if layer.before >= (filter.count or 0) then return end
    local found = visit(read_page(filter, layer, digest))
    if found then return found end
  end
end

-- A filter expires as a whole, so a clock that is stuck would feed one for ever. It is therefore sealed a TTL after it
-- would first have expired, which no punctual traffic sees, and the generation's other filter takes over.
local function open_filter(filters)
  local newer, older = filters[1], filters[2]
  if older.sealed > newer.sealed then newer, older = older, newer end
  if newer.count and expiry and now > newer.sealed and not older.count then newer = older end
  if not newer.count then newer.sealed = expiry and tonumber(expiry) + ttl_ms or 0 end
  return newer
end

local function set_bit(filters, digest)
  local filter, last = open_filter(filters), 1
  while layers[last + 1] and layers[last + 1].before <= (filter.count or 0) do last = last + 1 end
  local page, place, field = read_page(filter, layers[last], digest)
  local known = locate(page, place)
  if not known then call('HSET', filter.key, field, page .. place) end
  count(filter, known and 0 or 1)
end

-- A key's pending claims in one generation, as rows. There are several only after a restore with another window.
local function read_claims(pending, digest)
  return pending.count and call('HGET', pending.key, digest) or ''
end

local function write_claims(pending, digest, before, after)
  if after == '' then call('HDEL', pending.key, digest) else call('HSET', pending.key, digest, after) end
  count(pending, (#after - #before) / 24)
end

-- Call this last.
local function save()
  for _, hash in pairs(hashes) do
    if hash.count == 0 then
      call('UNLINK', hash.key)
    elseif hash.used then
      local count_text, sealed_text = format('%.0f', hash.count), format('%.0f', hash.sealed)
      local is_new = call('HSET', hash.key, 'epoch', epoch, 'count', count_text, 'sealed', sealed_text) > 0
      if expiry and is_new then call('PEXPIREAT', hash.key, expiry) else renew(hash.key) end
    end
  end
end
