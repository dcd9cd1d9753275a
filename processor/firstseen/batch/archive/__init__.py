"""A store for files that change little from day to day. Each distinct chunk of them is kept once.

Text is cut after two lines in five, or more often if lines are long, as each line's hash decides. FastCDC cuts binary
files and text without lines. This is the stored format. Numbers are little-endian, and zstd frames carry checksums.

- `format`: The line `firstseen archive 1`
- `packs/NUMBER.zst`: One frame of about 1 MB: the pack's number, its count of slots and each slot's length (32 bits
  each), then the chunks. A freed or lost slot has length 0.
- `files/NAME.list`: A manifest, with `%` and `/` escaped in the name. Its header has the size and the time in ms (64
  bits), the count of segments and the highest pack (32), the file's SHA-256, and a CRC-32. For each segment of up to
  about 16 MB, a 32-bit length and a frame follow.
- A segment's frame: The SHA-256 of its chunks' 32-bit lengths and then their bytes, which `get` checks before it
  writes them. Then signed 32-bit numbers, split into four planes of bytes: each chunk's pack, and then, sorted stably
  by pack, each chunk's slot less the one before.
- `index/*.run`: Sorted 64-bit entries: the first 40 bits of a chunk's SHA-256, then its pack. A match is confirmed by
  comparing bytes. The next writer rebuilds what is damaged or missing.
"""
