"""Records that are odd, broken or refused: each has its outcome and its count, and none is lost."""

import json
import os
import time

from testbed.topics import Record
from tests.stream.pipeline.raw_producer import produce_raw
from tests.stream.pipeline.streams import ids_in, whole

YEAR_2099 = 4_070_908_800_000


def test_no_bad_record_stops_a_worker(pipeline, kafka):
    pipeline.create(1, {"max.message.bytes": 11_000_000, "message.timestamp.after.max.ms": 2**62})
    keyed = [
        Record(b'\xef\xbb\xbf{"id":"bom"}'),
        Record(b'{"id":%s}' % (b"7" * 100_000)),
        Record({"id": "big", "padding": os.urandom(5_000_000).hex()}),
        Record({"id": "k" * 500_000}),
        Record({"id": "none"}, timestamp=-1),
        Record({"id": "future"}, timestamp=YEAR_2099),
    ]
    keyless = [Record(b'{"id":"\xff"}'), Record(b'{"id":NaN}'), Record(b"[" * 10_000 + b"]" * 10_000)]
    pipeline.send(*keyed, *keyed, *keyless)
    sent = pipeline.read(pipeline.input)
    produce_raw(kafka.brokers, pipeline.input, b'{"id":"zero"}', timestamp=0)
    produce_raw(kafka.brokers, pipeline.input, b'{"id":"header"}', timestamp=5, header_name=b"\xff\xfe")
    pipeline.send(Record({"id": "last"}, headers=[("fine", b"1")]))

    summary = json.loads(pipeline.run("--key", "id", "--json").stdout)
    *kept, zero, header, last = pipeline.read()
    assert list(map(whole, kept)) == list(map(whole, sent[:6] + sent[12:]))
    assert (zero.value, zero.timestamp) == (b'{"id":"zero"}', 1)
    assert header.headers == [("firstseen-unreadable-headers", f"{pipeline.input}:0:16".encode())]
    assert last.headers == [("fine", b"1")]
    assert (summary["kept"], summary["duplicate"], summary["keyless"]) == (9, 6, 3)
    assert summary["oddities"].keys() >= {
        *("byte_order_mark", "huge_number", "huge_value", "huge_key", "invalid_utf8", "too_deep", "unparsable"),
        *("no_timestamp", "timestamp_zero", "unreadable_headers"),
    }


def test_a_msgpack_length_that_lies(pipeline):
    lies = [b"\xdd\xff\xff\xff\xff", b"\x81\xa2id\xdb\x7f\xff\xff\xffa"]
    pipeline.send(*lies, *lies)
    assert json.loads(pipeline.run("--key", "id", "--format", "msgpack", "--json").stdout)["keyless"] == 4
    assert [record.value for record in pipeline.read()] == lies * 2


def test_a_record_that_fits_the_input_only_compressed_fits_the_output(pipeline):
    pipeline.create()
    text = " ".join(f"reading {number % 50_000}" for number in range(700_000))  # 10 MB, and too much for lz4
    records = [{"id": "before"}, {"id": "big", "text": text}, {"id": "after"}]
    pipeline.topics.send(pipeline.input, records, {"compression.codec": "zstd"})
    pipeline.run("--key", "id")
    assert [record.json for record in pipeline.read()] == records


def test_what_a_stricter_output_refuses_stops_the_worker_or_is_dead_lettered(pipeline):
    letters, now = f"{pipeline.name}.dead", int(time.time() * 1000)
    pipeline.create(1, {"message.timestamp.after.max.ms": 2**62})
    strict = {"max.message.bytes": 5000, "cleanup.policy": "compact", "message.timestamp.before.max.ms": 86_400_000}
    pipeline.create(1, strict, topic=pipeline.output)
    refused = [
        Record({"id": "a", "padding": os.urandom(10_000).hex()}, key="a", timestamp=now),
        Record({"id": "b"}, timestamp=now),
        Record({"id": "c"}, key="c", timestamp=YEAR_2099),
        Record({"id": "d"}, key="d", timestamp=1000),
    ]
    fine = [Record({"id": each, "padding": os.urandom(1000).hex()}, key=each) for each in "abcd"]
    pipeline.send(Record({"id": "first"}, key="first"), *refused, *fine)

    stopped = pipeline.run("--key", "id", check=False)
    assert stopped.returncode == 1
    assert f"Stopped at {pipeline.input}:0:1" in stopped.stderr
    assert "max.message.bytes" in stopped.stderr
    assert "--dead-letters" in stopped.stderr
    assert ids_in(pipeline) == ["first"]

    pipeline.run("--key", "id", "--dead-letters", letters)
    assert ids_in(pipeline) == ["first", *"abcd"]  # a refused record made no claim
    assert ids_in(pipeline, letters) == [*"abcd"]
    for letter, record, cause in zip(pipeline.read(letters), refused, (b"bytes", b"compacted", b"ahead", b"too old")):
        assert cause in dict(letter.headers)["firstseen-reason"]
        assert int(dict(letter.headers)["firstseen-timestamp"]) == record.timestamp


def test_a_missing_key_can_stop_the_worker_or_be_dead_lettered(pipeline):
    letters = f"{pipeline.name}.dead"
    pipeline.send({"id": "a"}, None, {"x": 1}, {"id": "b"})
    stopped = pipeline.run("--key", "id", "--on-missing-key", "stop", check=False)
    assert (stopped.returncode, f"{pipeline.input}:0:2: it has no usable key at id" in stopped.stderr) == (1, True)
    pipeline.run("--key", "id", "--on-missing-key", "dead-letter", "--dead-letters", letters)
    assert [record.value for record in pipeline.read()] == [b'{"id": "a"}', None, b'{"id": "b"}']
    assert [record.json for record in pipeline.read(letters)] == [{"x": 1}]
