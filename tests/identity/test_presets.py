import base64

import pytest

from firstseen.identity import Identity
from firstseen.settings import Settings
from tests.identity.helpers import batch, identity, kept

BINARY = [("ce_source", b"/a"), ("ce_id", b"5"), ("ce_time", b"1970-01-01T00:00:07Z")]


def test_cloudevents_in_both_modes():
    values = [{"source": "/a", "id": "5", "data": {"n": 1}}, {"source": "/b", "id": "5"}, {"n": 1.0}, {"n": 2}]
    found = identity(preset="cloudevents", time="time").identify(batch(values, headers=[None, None, BINARY, BINARY]))
    assert kept(found) == [1, 2]
    assert found.fingerprints[0] == found.fingerprints[2] != found.fingerprints[3]
    assert found.times[2] == 7000


def test_cloudevents_data_may_be_anything():
    structured = {"source": "/a", "id": "5", "data_base64": base64.b64encode(b"\xff\x00").decode()}
    found = identity(preset="cloudevents").identify(
        batch([structured, b"\xff\x00", b"", None], headers=[None, *[BINARY] * 3])
    )
    assert found.keys == [b"/a\xff5"] * 4
    assert found.fingerprints[0] == found.fingerprints[1] != found.fingerprints[2]
    assert not found.oddities


def test_cloudevents_content_type_decides_the_mode():
    headers = [[*BINARY, ("content-type", b"application/cloudevents+json")], [("ce_id", b"5")]]
    found = identity(preset="cloudevents").identify(batch([{"source": "/x", "id": "9"}] * 2, headers=headers))
    assert found.keys == [b"/x\xff9", None]


def test_a_key_narrows_a_preset():
    values = [{"source": "/a", "id": "5", "type": kind} for kind in "xyx"]
    assert kept(identity("type", preset="cloudevents").identify(batch(values))) == [1, 2]


def postgres(position):
    return {"connector": "postgresql", "db": "shop", "table": "t", "lsn": position}


def mysql(position):
    return {"connector": "mysql", "db": "shop", "table": "t", "file": "bin.000003", "pos": position, "row": 0}


def insert(row, source, at=1):
    return {
        "before": None,
        "after": {"id": row},
        "op": "c",
        "ts_ms": at,
        "source": source | {"ts_ms": at, "version": str(at)},
    }


@pytest.mark.parametrize("source", [postgres, mysql])
@pytest.mark.parametrize("wrap", [lambda event: event, lambda event: {"schema": {"type": "struct"}, "payload": event}])
def test_debezium_positions(source, wrap):
    events = [insert(1, source(70)), insert(2, source(70)), insert(3, source(40)), insert(1, source(70), at=9)]
    events += [insert(1, source(80)), insert(1, source(70) | {"table": "other"})]
    found = identity(preset="debezium", time="source.ts_ms").identify(batch(list(map(wrap, events)), keys=[b"k"] * 6))
    assert kept(found) == [1, 2, 3, 5, 6]
    assert found.fingerprints[0] == found.fingerprints[3]
    assert found.times[3] == 9000


def test_debezium_rows_that_differ_only_in_the_kafka_key():
    keys = [b'{"id":1}', b'{"id":2}', b'{"schema":{},"payload":{"id":1}}', b"\x00\xff"]
    assert kept(identity(preset="debezium").identify(batch([insert(0, postgres(70))] * 4, keys=keys))) == [1, 2, 4]


def test_debezium_messages_with_no_position_have_no_key():
    values = [
        {"ts_ms": 1},
        {"status": "BEGIN", "id": "7"},
        insert(1, postgres(None)),
        {"schema": None, "payload": None},
        "[",
        None,
    ]
    assert identity(preset="debezium").identify(batch(values)).keys == [None] * 6


def change(operation, before, after, source):
    return {"op": operation, "before": before and {"v": before}, "after": {"v": after}, "source": source}


def changes(events, key=b'{"id":1}'):
    return identity(preset="debezium").identify(batch(events, keys=[key] * len(events)))


@pytest.mark.parametrize(
    "source",
    [
        mysql(0) | {"file": ""},
        postgres(0),
        {"commit_lsn": "NULL"},
        {"scn": "0"},
        mysql(9) | {"snapshot": "incremental"},
    ],
)
def test_a_later_snapshot_of_an_earlier_state_is_kept(source):
    snapshot = change("r", None, "A", source)
    assert kept(changes([snapshot, change("u", "A", "B", mysql(70)), snapshot])) == [1, 2, 3]


def test_identical_snapshot_rows_of_a_table_with_no_primary_key():
    rows = [change("r", None, "A", postgres(70))] * 2
    assert kept(changes(rows, key=None)) == [1, 2]
    assert kept(changes(rows)) == [1]
    assert kept(Identity(Settings(preset="debezium"), kafka_keys=False).identify(batch(rows))) == [1]


def test_identical_inserts_into_a_table_with_no_primary_key():
    copied = [change("c", None, "A", postgres(70))] * 2
    assert kept(changes(copied, key=None)) == [1, 2]


def test_ticdc_has_a_position_for_changes_but_not_for_what_goes_to_every_partition():
    source = mysql(0) | {"file": "", "commit_ts": 447507027004751877}
    events = [insert(1, source), insert(1, source, at=9), insert(1, source | {"commit_ts": 447507027004751878})]
    events += [{"op": "m", "source": source}, {"ddl": "TRUNCATE t", "source": source}] * 2
    assert kept(changes(events)) == [1, 3, 4, 5, 6, 7]


def test_a_mysql_change_after_a_failover_is_a_copy_and_no_conflict():
    sources = [{"gtid": "u:7"}, {"gtid": "u:7", "file": "other.000009", "pos": 12}, {"gtid": "u:8"}]
    found = changes([change("u", "A", "B", mysql(70) | source) for source in sources])
    assert kept(found) == [1, 3]
    assert found.fingerprints[0] == found.fingerprints[1]


def converted(row, position="lsn:29274832;txId:565"):
    return {
        "id": f"name:shop;{position}",
        "source": "/debezium/postgresql/shop",
        "type": "io.debezium.connector.postgresql.DataChangeEvent",
        "iodebeziumop": "r",
        "data": {"before": None, "after": {"id": row}},
    }


def test_cloudevents_from_debezium_share_an_id():
    events = [converted(row) | {"time": str(at)} for at, row in enumerate([1, 2, 3, 1, 2, 3])]
    events += [converted(1, "file:;pos:0")] * 2
    found = identity(preset="cloudevents").identify(batch(events, keys=[b"k"] * 8))
    assert kept(found) == [1, 2, 3, 7, 8]


def test_a_binary_cloudevent_with_a_null_value_is_no_tombstone():
    found = identity(preset="cloudevents").identify(batch([None] * 3, headers=[BINARY, BINARY, None]))
    assert found.keys == [b"/a\xff5", b"/a\xff5", None]
    assert found.fingerprints[0] == found.fingerprints[1] != found.fingerprints[2] == 0
