"""Which rows are kept."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstseen.batch.engine.lookup import Outcome
from firstseen.batch.engine.sieve import Sieve
from firstseen.batch.files.seen_lines import SeenLines
from firstseen.errors import FirstseenError


def rows(names, *values):
    return [json.dumps(dict(zip(names.split(), row))) for row in values]


def change(row, lsn, ts_ms):
    source = {"connector": "postgresql", "db": "d", "schema": "s", "table": "t", "lsn": lsn}
    return json.dumps({"before": None, "after": {"id": row}, "source": source, "op": "c", "ts_ms": ts_ms})


TIMED = {"key": "id", "time": "t"}
CASES = {
    "no key": (['{"x":1}', '{"x":2}', '{"id":null}', '{"id":0}', '{"id":0}'], {"key": "id"}, [1, 2, 3, 4]),
    "large integers": (rows("id", [9007199254740992], [9007199254740993]), {"key": "id"}, [1, 2]),
    "types": ([f'{{"id":{id_}}}' for id_ in ("1", "1.0", "1e0", '"1"', "true")], {"key": "id"}, [1, 4, 5]),
    "glued parts": (
        rows("a b", ("x1", "23"), ("x12", "3"), ("p:q", "r"), ("p", "q:r")),
        {"key": ["a", "b"]},
        [1, 2, 3, 4],
    ),
    "renewed for ever": (rows("id t", *(("a", t) for t in range(0, 25, 4))), TIMED | {"window": "10s"}, [1, 4, 7]),
    "backlog": (rows("id t", ("a", 0), ("a", 30), ("a", 3600), ("b", 5)), TIMED | {"window": "60s"}, [1, 3, 4]),
    "end exclusive": (rows("id t", *(("a", t) for t in (59, 61, 118.999, 119))), TIMED | {"window": "60s"}, [1, 4]),
    "one wrong clock": (rows("id t", ("a", 0), ("b", "2099-01-01"), ("a", 1)), TIMED | {"window": "60s"}, [1, 2]),
    "no time": (
        rows("id t", ("a", None), ("a", "03/04/2026"), ("a", 1), ("a", 2)),
        TIMED | {"window": "1h"},
        [1, 2, 3],
    ),
    "spelled times": (
        rows("id t", ("a", "2026/03/01 09:00"), ("a", "1 Mar 2026 09:30")),
        TIMED | {"window": "1h"},
        [1],
    ),
    "on, off, on": (
        rows("dev v snr", (1, "on", 9), (2, "on", 4), (1, "on", 7), (1, "off", 9), (1, "on", 8)),
        {"mode": "changes", "key": "dev", "ignore": "snr"},
        [1, 2, 4, 5],
    ),
    "heartbeat": (
        rows("id t v", *(("a", t, 1) for t in (0, 59, 60, 61))),
        TIMED | {"mode": "changes", "compare": "v", "window": "1m"},
        [1, 3],
    ),
    "drift": (rows("v", [1], [1.4], [1.8], [2]), {"mode": "changes", "tolerance": 0.5}, [1, 3]),
    "like uniq": (["a", "a", "b", "a", "", ""], {"mode": "changes"}, [1, 3, 4, 5]),
    "cloudevents": (
        rows("specversion source id", ("1.0", "/a", "5"), ("1.0", "/b", "5"), ("1.0", "/a", "5")),
        {"preset": "cloudevents"},
        [1, 2],
    ),
    "debezium": (
        [change(1, 70, 1), change(2, 70, 1), change(3, 40, 1), change(1, 70, 2)],
        {"preset": "debezium"},
        [1, 2, 3],
    ),
    "whole documents": (['{"a":1,"b":2}', '{ "b":2.0, "a":1 }', "oops", "oops"], {"format": "json"}, [1, 3, 4]),
    "folded lines": (["Ann", " ann ", "bo"], {"fold_case": True}, [1, 3]),
    "only": (
        rows("id n", *[("a", 1), ("a", 2)] * 2),
        {"key": "id", "only": "n > `1`", "on_missing_key": "stop"},
        [1, 2, 3],
    ),
    "last": (rows("id n", ("a", 1), ("b", 2), (None, 3), ("a", 4)), {"key": "id", "keep": "last"}, [2, 3, 4]),
    "microseconds": (
        rows("id t", ("a", "2026-03-01T12:00:00.061789"), ("a", "2026-03-01T12:00:00.061200")),
        TIMED | {"keep": "last"},
        [1],
    ),
    "microseconds in a table": (
        ["id,t", "a,2026-03-01 12:00:00.061789", "a,2026-03-01 12:00:00.061200"],
        TIMED | {"keep": "last", "format": "csv"},
        [1, 2],
    ),
    "newest by a spelled time": (rows("id t", ("a", "2 Mar 2026"), ("a", "1 Mar 2026")), TIMED | {"keep": "last"}, [1]),
    "nanoseconds": (rows("id t", ("a", 2**60 + 2), ("a", 2**60 + 1)), TIMED | {"keep": "last"}, [1]),
    "strongest": (
        rows("id rssi", ("a", None), ("a", -99), ("b", None), ("a", -7.5), ("a", "-7.5"), ("a", -80), ("b", None)),
        {"key": "id", "keep": "max:rssi"},
        [3, 4],
    ),
    "cheapest": (
        ["id,Price", "a,10", "a,9.5", "a,", "a,100"],
        {"key": "id", "keep": "min:price", "format": "csv"},
        [1, 3],
    ),
    "best of each window": (
        rows("id t v", ("a", 0, 1), ("a", 1, 5), ("a", 60, 9), ("a", 2, 3), ("a", 61, 2)),
        TIMED | {"keep": "max:v", "window": "10s"},
        [2, 3],
    ),
    "an alert each minute": (
        rows("id t", *(("a", 60 * minute) for minute in (*range(120), 129))),
        TIMED | {"window": "10m", "sliding": True},
        [1, 121],
    ),
    "newest": (rows("id t n", ("a", 5, 1), ("a", 9, 2), ("a", 9, 3), ("a", 7, 4)), TIMED | {"keep": "last"}, [3]),
}


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("case", CASES)
def test_case(pipe, case):
    lines, options, kept = CASES[case]
    output, summary = pipe("\n".join(lines) + "\n", **options)
    assert output.decode().splitlines() == [lines[number - 1] for number in kept]
    header = options.get("format") == "csv"
    assert (summary.read + header, summary.kept + header) == (len(lines), len(kept))
    assert summary.duplicates == len(lines) - len(kept)


@pytest.mark.usefixtures("any_blocks")
def test_keyless_rows_are_counted_with_one_warning(pipe, caplog):
    assert pipe("\n".join(CASES["no key"][0]), key="id").summary.keyless == 3
    assert [":1 has no usable id" in message for message in caplog.messages] == [True]
    with pytest.raises(FirstseenError, match=":2 has no usable id"):
        pipe('{"id":1}\n{}\n', key="id", on_missing_key="stop")


def test_lines_come_out_as_they_came(pipe):
    assert (
        pipe(b"\xef\xbb\xbfa\r\n\xff\n\na\n\n\xff\r\nz", b"\xef\xbb\xbfz\ny").output == b"\xef\xbb\xbfa\r\n\xff\n\nz\ny"
    )


@settings(max_examples=100)
@given(
    st.lists(
        st.lists(st.sampled_from([b"a", b"b", b"\n", b"\n", b"\r", b"\xff"]), max_size=30).map(b"".join),
        min_size=1,
        max_size=3,
    )
)
def test_the_fast_path_agrees_with_the_plain_one(pipe, files):
    assert pipe(*files) == pipe(*files, window="1d")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": "10s"},
        {"window": "10s", "sliding": True},
        {"mode": "changes"},
        {"mode": "changes", "window": "10s"},
        {"mode": "changes", "tolerance": "v=1"},
    ],
    ids=str,
)
def test_the_sieve_agrees_with_judging_each_row(pipe, monkeypatch, options):
    draw = random.Random(1)
    monkeypatch.setattr("firstseen.batch.files.source.BLOCK_BYTES", 1000)
    table = "id,t,v\n"
    for n in range(2000):
        key = draw.choice(["", draw.randrange(5), *[n // 20 + draw.randrange(40)] * 6])
        table += f"{key},{n // 30 + draw.choice([0, 0, 0, -12])},{draw.choice([1, 1, 1, 2, 900])}\n"

    def verdicts():
        output, summary = pipe(table, format="csv", key="id", time="t", ignore="t", on_duplicate="tag", **options)
        return [row.rpartition(b":")[2] for row in output.splitlines()], summary

    sifted = verdicts()
    monkeypatch.setattr(Sieve, "sift", lambda _, keys, *__: (Outcome(), [at for at, key in enumerate(keys) if key]))
    assert sifted == verdicts()
    assert 100 < sifted[1].duplicates < 1900


def test_the_digest_table_agrees_with_a_set_as_it_grows():
    draw, table, seen = random.Random(1), SeenLines(), set()
    for _ in range(40):
        lines = [b"%d\n" % draw.randrange(300_000) for _ in range(draw.choice([1, 20, 12_000]))]
        new = [line for line in dict.fromkeys(lines) if line not in seen]
        seen.update(new)
        assert table.keep_new(b"".join(lines)) == (b"".join(new), len(lines), len(new))
    assert len(seen) > 70_000


def test_lines_that_share_one_of_their_hashes_stay_apart(monkeypatch):
    monkeypatch.setattr("firstseen.batch.engine.digests.hash", lambda line: -1, raising=False)
    table, lines = SeenLines(), [b"%d\n" % number for number in range(100)]
    assert table.keep_new(b"".join(lines[:60]))[2] == 60
    assert table.keep_new(b"".join(lines))[0] == b"".join(lines[60:])
