-- Claims in the table of the `compact` store. A key's first claim is its head, under the key's digest. Later ones go
-- to buckets, named by their time and the window, and the head's flag says that there are some.
local digests, rows, window_ms = ARGV[4], ARGV[5], tonumber(ARGV[6])
local WORD, MOST_STEMS = 2 ^ 32, 2 ^ 24

-- A row's stem is what it shares with many others: its topic and partition, and the high bytes of its offset and time.
-- The table numbers the stems, so a row takes 17 bytes in place of 24 and loses nothing.
local numbers, stems = {}, {}

local function number_stem(stem)
  local number = call('HGET', table_key, 'stem' .. stem)
  if not number then
    local made = call('HINCRBY', table_key, 'stems', 1)
    assert(made < MOST_STEMS, 'the compact store has seen too many input partitions; use --store exact')
    number = pack('<I3', made)
    call('HSET', table_key, 'stem' .. stem, number, 'number' .. number, stem)
  end
  numbers[stem] = number
  return number
end

local function entry_of(digest, n)
  local tag, offset, place, time, era, fingerprint = parse('c4c4c4c6c2c4', rows, 24 * n - 23)
  local stem = tag .. place .. era
  return digest .. (numbers[stem] or number_stem(stem)) .. offset .. time .. fingerprint .. marks[false]
end

local function row_at(page, at)
  local number, offset, time, fingerprint = parse('c3c4c6c4', page, at + 16)
  local stem = stems[number] or call('HGET', table_key, 'number' .. number)
  stems[number] = stem
  return sub(stem, 1, 4) .. offset .. sub(stem, 5, 8) .. time .. sub(stem, 9, 10) .. fingerprint
end

local function ms_between(row, other)
  return parse('<i8', other, 13) - parse('<i8', row, 13)
end

-- The digest and page of the bucket `shift` windows from the row's. The head's origin is part of the digest, so
-- that deleting the head forgets the key.
local function bucket_of(digest, head, row, shift)
  local bucket = expiry and floor(parse('<i8', row, 13) / window_ms) + shift or shift
  local a, b, c, d = parse('<I4I4I4I4', digest)
  local tag, offset, place = parse('<I4I4I4', head)
  -- The 1 keeps bucket 0 under an origin of zeros apart from the head.
  local name = pack('<I4I4I4I4', (a + bucket) % WORD, (b + tag) % WORD, (c + offset) % WORD, (d + place + 1) % WORD)
  return name, page_of(name, 1)
end

-- Give each key without a head its record's claim. For the others, call `taken` with the record's number, the digest,
-- and the head's page and place.
local function claim_heads(taken)
  local homes = {}
  grow((claims + #digests / 16) / LOAD / 4) -- or a new table's only page would be copied for every record
  for n = 1, #digests / 16 do homes[n] = page_of(digests, 16 * n - 15) end
  read_ahead(homes)
  for n, home in ipairs(homes) do
    local digest = sub(digests, 16 * n - 15, 16 * n)
    local at = locate(pages[home], digest, 1)
    if at then taken(n, digest, home, at) else append(home, entry_of(digest, n)) end
  end
  save(true)
end

-- Rule *head-outlives*: whatever writes or renews a bucket renews the head, so no head means no claims.
local function flag_head(digest, home)
  touch(home, locate(pages[home], digest, 1), true)
end
