-- Claims in the table of the `compact` store. A key's first claim is its head, under the key's digest. Later ones go
-- to buckets, named by their time and the window, and the head's flag says that there are some.
local layout, shard, pages = require('layout'), require('shard'), require('pages')
local call, pack, parse = redis.call, struct.pack, struct.unpack
local DIGEST, OTHER, STEM = layout.DIGEST_BYTES, layout.OTHER_BYTES, layout.STEM_BYTES
local WORD, MOST_STEMS = 2 ^ 32, 2 ^ 24
local locate, trailers = pages.locate, pages.trailers

local entries = {}

-- A claim's stem is what it shares with many others: its topic, partition, and the high bytes of its offset and time.
-- The table numbers the stems, so a short claim is the other parts and the stem's number, and loses nothing.
local STEM_PARTS, SHORT_CLAIM_PARTS = layout.STEM_PARTS, layout.OTHER_PARTS .. 'c3'
local tails, stems = {}, {}

-- The worker sends each record as its digest, its claim's other parts, and its stem.
local RECORD, RECORD_PARTS = DIGEST + OTHER + STEM, string.format('c%dc%dc%d', DIGEST, OTHER, STEM)

-- What a new entry ends in: its stem's number, and a trailer.
local function tail_of(stem)
  local number = call('HGET', pages.key, 'stem' .. stem)
  if not number then
    local made = call('HINCRBY', pages.key, 'stems', 1)
    assert(made < MOST_STEMS, 'the compact store has seen too many input partitions; use --store exact')
    number = pack('<I3', made)
    call('HSET', pages.key, 'stem' .. stem, number, 'number' .. number, stem)
  end
  tails[stem] = number .. trailers[false]
  return tails[stem]
end

-- Add the nth record's claim to a bucket.
function entries.add(name, number, records, n)
  local _, others, stem = parse(RECORD_PARTS, records, RECORD * (n - 1) + 1)
  pages.append(number, name, others, tails[stem] or tail_of(stem))
end

function entries.claim_at(page, at)
  local offset, time, fingerprint, number = parse(SHORT_CLAIM_PARTS, page, at + DIGEST)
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
function entries.claim_heads(records, taken)
  pages.open(true)
  pages.expect(#records / RECORD)
  pages.add_absent(records, RECORD, RECORD_PARTS, tails, tail_of, taken)
  pages.save()
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
function entries.flag_head(digest, home)
  pages.touch(home, locate(pages.read(home), digest, 1), true)
end

return entries
