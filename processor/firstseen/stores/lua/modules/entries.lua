-- Claims in the table of the `compact` store. A key's first claim is its head, under the key's digest. Later ones go
-- to buckets, named by their time and the window, and the head's flag says that there are some.
local layout, shard, pages = require('layout'), require('shard'), require('pages')
local call, sub, pack, parse = redis.call, string.sub, struct.pack, struct.unpack
local DIGEST, ROW, ROW_PARTS = layout.DIGEST_BYTES, layout.ROW_BYTES, layout.ROW_PARTS
local WORD, MOST_STEMS = 2 ^ 32, 2 ^ 24
local loaded, locate, marks = pages.loaded, pages.locate, pages.marks

local entries = {}

-- A row's stem is what it shares with many others: its topic and partition, and the high bytes of its offset and time.
-- The table numbers the stems, so a short row is the stem's number and the other parts, and loses nothing.
local STEM_PARTS, SHORT_ROW_PARTS = layout.STEM_PARTS, 'c3' .. layout.OTHER_PARTS
local numbers, stems = {}, {}

local function number_stem(stem)
  local number = call('HGET', pages.key, 'stem' .. stem)
  if not number then
    local made = call('HINCRBY', pages.key, 'stems', 1)
    assert(made < MOST_STEMS, 'the compact store has seen too many input partitions; use --store exact')
    number = pack('<I3', made)
    call('HSET', pages.key, 'stem' .. stem, number, 'number' .. number, stem)
  end
  numbers[stem] = number
  return number
end

-- The entry for the nth of the rows.
local function make(digest, rows, n)
  local topic, offset, place, time, era, fingerprint = parse(ROW_PARTS, rows, ROW * (n - 1) + 1)
  local stem = topic .. place .. era
  return digest .. (numbers[stem] or number_stem(stem)) .. offset .. time .. fingerprint .. marks[false]
end
entries.make = make

function entries.row_at(page, at)
  local number, offset, time, fingerprint = parse(SHORT_ROW_PARTS, page, at + DIGEST)
  local stem = stems[number] or call('HGET', pages.key, 'number' .. number)
  stems[number] = stem
  local topic, place, era = parse(STEM_PARTS, stem)
  return topic .. offset .. place .. time .. era .. fingerprint
end

-- The digest and page of the bucket `shift` windows from this time's. The head's position is part of the digest, so
-- that deleting the head forgets the key.
function entries.bucket_of(digest, head, time, window_ms, shift)
  local bucket = shard.expiry and math.floor(time / window_ms) + shift or shift
  local a, b, c, d = parse('<I4I4I4I4', digest)
  local topic, offset, place = parse(layout.POSITION_WORDS, head)
  -- The 1 keeps bucket 0 under a position of zeros apart from the head.
  local name = pack('<I4I4I4I4', (a + bucket) % WORD, (b + topic) % WORD, (c + offset) % WORD, (d + place + 1) % WORD)
  return name, pages.number_of(name, 1)
end

-- Open the table, give each key without a head its record's claim, and save. For the other keys, call `taken` with
-- the record's number, the digest, and the head's page and place.
function entries.claim_heads(table_key, digests, rows, taken)
  local homes, number_of, append = {}, pages.number_of, pages.append
  pages.open(table_key)
  pages.expect(#digests / DIGEST)
  for n = 1, #digests / DIGEST do homes[n] = number_of(digests, DIGEST * (n - 1) + 1) end
  pages.read_ahead(homes)
  for n, home in ipairs(homes) do
    local digest = sub(digests, DIGEST * (n - 1) + 1, DIGEST * n)
    local at = locate(loaded[home], digest, 1)
    if at then taken(n, digest, home, at) else append(home, make(digest, rows, n)) end
  end
  pages.save(true)
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
function entries.flag_head(digest, home)
  pages.touch(home, locate(loaded[home], digest, 1), true)
end

return entries
