-- The generations of the `bloom` store. Each is three hashes: its pending claims, and two filters.
-- A filter is a very sparse Bloom filter with one bit a key, so a page lists the places of its set bits. Once a layer
-- of pages is full, keys go to a larger one with longer places.
local layout, shard = require('layout'), require('shard')
local call, sub, find, format = redis.call, string.sub, string.find, string.format
local pack, parse = struct.pack, struct.unpack
local DIGEST, PAGE_BYTES, PAGE = layout.DIGEST_BYTES, 6, '<I6' -- a digest is its page, and then its place

local filters = {DIGEST_BYTES = DIGEST}
local keys, layers, hashes, generations = {}, {}, {}, {}

-- Call this first, with the generations' keys, and "before first_page pages width" for each layer.
function filters.open(generation_keys, packed_layers)
  keys = generation_keys
  for before, first_page, pages, width in string.gmatch(packed_layers, '(%d+) (%d+) (%d+) (%d+)') do
    layers[#layers + 1] = {
      before = tonumber(before), first_page = tonumber(first_page), pages = tonumber(pages), width = tonumber(width),
    }
  end
end

-- What is known of a hash. Its `count` is nil while it does not exist.
local function open_hash(key)
  local stamp, count, sealed = unpack(call('HMGET', key, 'epoch', 'count', 'sealed'))
  if stamp and stamp ~= shard.stamp then -- rule *stamp*: the restore has loaded whatever was committed
    call('UNLINK', key)
    count, sealed = nil, nil
  end
  hashes[#hashes + 1] = {key = key, count = tonumber(count or ''), sealed = tonumber(sealed or 0)}
  return hashes[#hashes]
end

-- The two filters and the pending claims of a generation, counted from 1. Nothing if it is not among the keys.
function filters.generation(number)
  if not generations[number] and keys[3 * number] then
    local pending, one, other = unpack(keys, 3 * number - 2, 3 * number)
    generations[number] = {pending = open_hash(pending), open_hash(one), open_hash(other)}
  end
  return generations[number]
end

-- The nth record's digest, and the number of its generation.
function filters.record(digests, numbers, n)
  return sub(digests, DIGEST * (n - 1) + 1, DIGEST * n), (parse('<I2', numbers, 2 * n - 1))
end

local function count(hash, change)
  hash.count, hash.used = (hash.count or 0) + change, true
end

-- Where an item is in a list of items of its size.
local function locate(list, item)
  local at = find(list, item, 1, true)
  while at and (at - 1) % #item ~= 0 do at = find(list, item, at + 1, true) end
  return at
end
filters.locate = locate

local function read_page(filter, layer, digest)
  local field = pack('<I4', layer.first_page + parse(PAGE, digest) % layer.pages)
  return call('HGET', filter.key, field) or '', sub(digest, PAGE_BYTES + 1, PAGE_BYTES + layer.width), field
end

-- Calls `visit` with the page, the digest's place and the page's field in each layer, until it returns something.
function filters.search(filter, digest, visit)
  for _, layer in ipairs(layers) do
    if layer.before >= (filter.count or 0) then return end
    local found = visit(read_page(filter, layer, digest))
    if found then return found end
  end
end

-- A filter expires as a whole, so a clock that is stuck would feed one for ever. It is therefore sealed a TTL after it
-- would first have expired, which no punctual traffic sees, and the generation's other filter takes over.
local function unsealed(generation)
  local newer, older, expiry = generation[1], generation[2], shard.expiry
  if older.sealed > newer.sealed then newer, older = older, newer end
  if newer.count and expiry and shard.now > newer.sealed and not older.count then newer = older end
  if not newer.count then newer.sealed = expiry and tonumber(expiry) + shard.ttl_ms or 0 end
  return newer
end

function filters.set_bit(generation, digest)
  local filter, last = unsealed(generation), 1
  while layers[last + 1] and layers[last + 1].before <= (filter.count or 0) do last = last + 1 end
  local page, place, field = read_page(filter, layers[last], digest)
  local known = locate(page, place)
  if not known then call('HSET', filter.key, field, page .. place) end
  count(filter, known and 0 or 1)
end

-- Rule *touch*, for a digest that was found in this filter of the generation.
function filters.touch(generation, filter, digest)
  if filter == unsealed(generation) then filter.used = true else filters.set_bit(generation, digest) end
end

function filters.clear_bits(generation, digest)
  for _, filter in ipairs(generation) do
    filters.search(filter, digest, function(page, place, field)
      local at = locate(page, place)
      if at then call('HSET', filter.key, field, sub(page, 1, at - 1) .. sub(page, at + #place)) end
    end)
  end
end

-- A key's pending claims in one generation, end to end. There are several only after a restore with another window.
function filters.read_claims(pending, digest)
  return pending.count and call('HGET', pending.key, digest) or ''
end

function filters.write_claims(pending, digest, before, after)
  if after == '' then call('HDEL', pending.key, digest) else call('HSET', pending.key, digest, after) end
  count(pending, (#after - #before) / layout.CLAIM_BYTES)
end

-- Call this last.
function filters.save()
  for _, hash in ipairs(hashes) do
    if hash.count == 0 then
      call('UNLINK', hash.key)
    elseif hash.used then
      local count_text, sealed_text = format('%.0f', hash.count), format('%.0f', hash.sealed)
      local is_new = call('HSET', hash.key, 'epoch', shard.stamp, 'count', count_text, 'sealed', sealed_text) > 0
      if shard.expiry and is_new then call('PEXPIREAT', hash.key, shard.expiry) else shard.touch(hash.key) end
    end
  end
end

return filters
