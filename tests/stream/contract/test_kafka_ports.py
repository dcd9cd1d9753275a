"""What the protocol relies on in Kafka. The simulation's fake and the real broker must both pass."""

import pytest

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.signals import Redo

HEADERS = [("a", b"1"), ("b", None), ("a", b"")]


def write(writer, topic, *values):
    count = len(values)
    writer.write(
        Records(list(values), [b"key"] * count, [HEADERS] * count, [5000] * count, [topic] * count, [0] * count)
    )
    writer.flush()


def commit(writer, offsets, metadata):
    writer.send_offsets(offsets, metadata)
    writer.commit()


def ready_writer(kafka, own_id, **options):
    writer = kafka.writer(own_id, **options)
    writer.ready([kafka.topic], 2**20)
    return writer


def join(kafka, *others):
    """Join the group, and return once every partition has an owner and every member a share."""
    group = kafka.group()
    group.subscribe([kafka.topic])

    def settled():
        shares = [member.poll().partitions for member in (group, *others)]
        return all(shares) and sum(map(len, shares)) == 2

    kafka.until(settled)
    return group


def values(kafka, start, end):
    return [value for records in kafka.cluster.read((kafka.topic, 0), start, end) for value in records.values]


def end_of(kafka):
    return kafka.cluster.ends([(kafka.topic, 0)])[kafka.topic, 0]


def read_to(kafka, reader, offset):
    """Poll until partition 0 is at this offset, and return the batches that had records."""
    batches = []

    def arrived():
        fetched = reader.poll(0.1)
        batches.append(fetched.records)
        return fetched.positions.get((kafka.topic, 0)) == offset

    kafka.until(arrived)
    return list(filter(None, batches))


def test_offsets_times_and_trimming(any_kafka):
    kafka, cluster = any_kafka, any_kafka.cluster
    first, second = (kafka.topic, 0), (kafka.topic, 1)
    assert [cluster.append(kafka.topic, b"%d" % time, time) for time in (1000, 3000, 2000)] == [0, 1, 2]
    assert cluster.ends([first, second]) == {first: 3, second: 0}
    assert [cluster.offsets_at([first], time)[first] for time in (1000, 1001, 3000, 3001)] == [0, 1, 1, 3]
    assert values(kafka, 1, 2) == [b"3000"]

    cluster.trim(kafka.topic, 2)
    assert cluster.starts([first, second]) == {first: 2, second: 0}
    assert cluster.offsets_at([first], 1000) == {first: 2}
    with pytest.raises(Unavailable):
        values(kafka, 0, 3)
    for missing in (0, 9):
        reader = kafka.reader()
        reader.seek({first: missing})
        with pytest.raises(Redo):
            read_to(kafka, reader, 3)


def test_a_reader_leaves_a_partition_out_and_comes_back_to_any_offset(any_kafka):
    kafka, first, second = any_kafka, (any_kafka.topic, 0), (any_kafka.topic, 1)
    for value in (b"a", b"b", b"c"):
        kafka.cluster.append(kafka.topic, value, 1000)
    reader = kafka.reader()
    reader.seek({first: 0, second: 0})
    reader.select({second: 0})
    assert not reader.poll(0.3).records
    for start, expected in ((1, [b"b", b"c"]), (2, [b"c"])):
        reader.select({first: start, second: 0})
        assert [value for batch in read_to(kafka, reader, 3) for value in batch.values] == expected


def test_internal_records_are_in_kafka_once_flushed_and_the_others_by_the_commit(any_kafka):
    kafka, writer = any_kafka, ready_writer(any_kafka, "a")

    def one(value, partition):
        return Records([value], [None], [None], [5000], [kafka.topic], [partition])

    for value, finish in ((b"aborted", writer.abort), (b"committed", writer.commit)):
        before = end_of(kafka)
        writer.write(one(value, 1))
        writer.write_internal(one(value, 0))
        writer.flush_internal()
        assert end_of(kafka) > before
        finish()
    ends = kafka.cluster.ends([(kafka.topic, 0), (kafka.topic, 1)])
    read = kafka.cluster.read_many({partition: (0, end) for partition, end in ends.items()})
    assert [value for records in read for value in records.values] == [b"committed"] * 2


def test_several_ranges_are_read_at_once(any_kafka):
    kafka, writer = any_kafka, ready_writer(any_kafka, "a")
    count = 600
    numbers = [number % 2 for number in range(count)]
    writer.write(
        Records([b"v"] * count, [None] * count, [None] * count, [5000] * count, [kafka.topic] * count, numbers)
    )
    writer.commit()
    ranges = {(kafka.topic, 0): (2, 5), (kafka.topic, 1): (100, 299)}
    for _ in range(2):  # the second time, with the reader that the first has left
        places = [place for it in kafka.cluster.read_many(ranges) for place in zip(it.partitions, it.offsets)]
        assert [[offset for at, offset in places if at == number] for number in (0, 1)] == [
            list(range(*each)) for each in ranges.values()
        ]


def test_topics_grow_and_get_a_new_id_when_recreated(any_kafka):
    kafka, name = any_kafka, any_kafka.topic
    before = kafka.cluster.topics([name, f"{name}-missing"])
    assert [(topic.name, topic.partitions) for topic in before.values()] == [(name, 2)]
    kafka.grow(name, 3)
    assert kafka.cluster.topics([name]) == {name: before[name]._replace(partitions=3)}

    kafka.cluster.provide([name])
    needed = [f"{name}-out", *(f"firstseen.{name}.{kind}" for kind in ("journal", "marks", "epochs"))]
    found, limits = kafka.cluster.topics(needed), kafka.cluster.limits(needed)
    assert [(found[each].partitions, limits[each].compacted, limits[each].expires) for each in needed] == [
        (3, False, False), (1, False, False), (1, True, False), (1, False, False),
    ]  # fmt: skip

    kafka.delete(name)
    kafka.create(name, 1)
    assert kafka.cluster.topics([name])[name].id != before[name].id


def test_an_open_transaction_holds_back_readers_but_not_the_end(any_kafka):
    kafka, first = any_kafka, (any_kafka.topic, 0)
    group, writer, reader = join(kafka), ready_writer(kafka, "a"), kafka.reader()
    write(writer, kafka.topic, b"aborted")
    kafka.cluster.append(kafka.topic, b"behind it", 1000)
    assert end_of(kafka) == 2
    blocked = kafka.cluster.read(first, 0, 2)
    assert [len(next(blocked)) for _ in range(5)] == [0] * 5
    writer.abort()
    assert [value for records in blocked for value in records.values] == [b"behind it"]

    write(writer, kafka.topic, b"kept", None)
    commit(writer, {first: 7}, group.poll().metadata)
    assert kafka.until(lambda: group.committed([first, (kafka.topic, 1)])) == {first: 7}
    assert kafka.cluster.group_offsets() == {first: 7}
    reader.seek({first: 2})
    batches = read_to(kafka, reader, 6)  # each of the two markers takes an offset
    assert [row for it in batches for row in zip(it.offsets, it.keys, it.values, it.headers, it.timestamps)] == [
        (3, b"key", b"kept", HEADERS, 5000),
        (4, b"key", None, HEADERS, 5000),
    ]


def test_a_successor_with_the_same_id_aborts_and_fences_a_writer(any_kafka):
    kafka = any_kafka
    group, old = join(kafka), ready_writer(kafka, "a")
    write(old, kafka.topic, b"old")
    ready_writer(kafka, "a")
    assert values(kafka, 0, 1) == []
    with pytest.raises(Redo):
        commit(old, {(kafka.topic, 0): 1}, group.poll().metadata)
    assert kafka.cluster.group_offsets() == {}


def test_a_transaction_times_out_and_its_writer_can_start_again(any_kafka):
    kafka = any_kafka
    group, writer = join(kafka), ready_writer(kafka, "a", timeout_s=1)
    write(writer, kafka.topic, b"slow")
    assert values(kafka, 0, 1) == []
    with pytest.raises(Redo):
        commit(writer, {(kafka.topic, 0): 1}, group.poll().metadata)
    writer.abort()
    writer.ready([kafka.topic], 2**20)
    write(writer, kafka.topic, b"again")
    assert end_of(kafka) == 3


def test_a_commit_is_fenced_by_generation_and_not_by_ownership(any_kafka):
    kafka = any_kafka
    group, writer = join(kafka), ready_writer(kafka, "a")
    before = group.poll()
    other = join(kafka, group)
    after, [foreign] = group.poll(), other.poll().partitions
    assert after.version != before.version
    assert foreign not in after.partitions
    assert kafka.cluster.members() == 2

    write(writer, kafka.topic, b"stale")
    with pytest.raises(Redo):
        commit(writer, {foreign: 1}, before.metadata)
    writer.abort()
    writer.ready([kafka.topic], 2**20)
    write(writer, kafka.topic, b"fresh")
    commit(writer, {foreign: 2}, group.poll().metadata)
    assert kafka.until(lambda: other.committed([foreign])) == {foreign: 2}
    assert values(kafka, 0, end_of(kafka)) == [b"fresh"]


def test_offsets_that_were_sent_hold_up_the_next_owner_until_the_transaction_ends(any_kafka):
    kafka, first = any_kafka, (any_kafka.topic, 0)
    group, writer = join(kafka), ready_writer(kafka, "a")
    writer.write(Records([b"unflushed"], [None], [None], [5000], [kafka.topic], [0]))
    writer.send_offsets({first: 1}, group.poll().metadata)
    assert kafka.group().committed([first]) is None
    writer.commit()
    assert kafka.until(lambda: group.committed([first])) == {first: 1}
