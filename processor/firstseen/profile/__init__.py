"""Measuring the duplicates in topics or files, and suggesting a key.

A resend may change a time of sending, a delivery id, or a sender's name such as `relay-2`. That counts as `good` only
if most keys come once, and the copies share the event's time, or else share an id and come soon or as a replay.
Different events that look exactly like that are taken for copies, so read the example pair. An entity's id looks like
an event's if no entity has two events in the records read.

The search covers 50,000 records, at most 24 MiB, and the 150 most common fields down to six levels, outside arrays.
Mode `changes` gets no suggestions: name the entity yourself.

The figures of the report:

- Duplicates: What `run` would drop with this window. Partitions are merged by their timestamps, as live traffic would
  arrive.
- Bytes saved: The keys, values and headers of those records, uncompressed.
- Delay between copies: From the first record with the same key and payload, or else with the same key, whatever the
  window. It is the longest of the delays by `--time`, by the Kafka timestamp, and by the time that the log had
  reached at the copy's place, which shows a replay that keeps its timestamps. In mode `changes`, from the last
  change.
- Recommended window: A round duration over 1.5 times the longest delay. Copies ten times later than the 99.9th
  percentile are left out. So are copies with another payload, unless there are no others.
- Restore pause: The busiest window's claims, divided by the rate that the report states.

The sizes of Redis:

- Steady: The most claims alive at once, each for the window plus the grace. If the records span less, their rate is
  assumed to go on. An input that came within one minute gives no rate. `exact` includes the expired keys that Redis
  has yet to remove. `bloom` holds a window more.
- After a restore: One more window, until the restored claims expire. Size Redis for this.
- Whole backlog: Every claim of the input, as when `run` starts from `earliest` and catches up quickly. With less
  room, it sheds.
- More each day: The growth with the window `forever`.

The sizes are what `used_memory` grows by. They leave out the empty server, connections, batches in flight,
replication and fragmentation.

Large inputs are cut down in two ways:

- `--limit N`, ten million by default, or `all`. Topics are cut at one time across all partitions, so that copies stay
  with their originals. Where no time divides the records, each partition gives the same share of its newest. Files
  give their first rows. The backlog figure is scaled up to the whole input.
- Sampling. Past a million keyed records, it holds one key in 2, 4, 8 and so on, chosen by hash, with all its copies.
  Up to 200 very frequent keys are counted apart, so that they cannot swing the estimate. Records, bytes and keyless
  records are still counted exactly.
"""
