import time

from firstseen.stream.journal.ledger import InternalTopics
from testbed.topics import Record

T = 1_700_000_000_000  # 2023-11-14T22:13:20Z


def at(seconds, value, **more):
    return Record(value, timestamp=T + seconds * 1000, **{"partition": 0} | more)


def test_every_fate_is_told_while_redis_is_down(pipeline, operator, redis):
    dead = f"{pipeline.name}.dead"
    pipeline.create(2)
    pipeline.create(2, {"max.message.bytes": 2000}, pipeline.output)
    pipeline.send(at(-10, {"id": "early"}))
    pipeline.send(
        at(0, {"id": 123}),
        at(59, {"id": 123}),
        at(60, {"id": 123}),
        at(61, {"id": 123, "other": 1}),
        at(62, {"x": 1}),
        at(63, None),
        at(64, {"id": "big", "noise": "".join(f"{n * 7919 % 10007:x}" for n in range(3000))}),
        at(65, {"id": "\x1b[2J"}),
        at(66, {"id": "\x1b[2J"}, partition=1),
    )
    pipeline.run("--key", "id", "--window", "60s", "--dead-letters", dead, "--start", "2023-11-14T22:13:19Z")
    pipeline.send(at(70, {"id": "new"}))
    listed = operator.json("keys", "123")["keys"]
    assert listed == [{"key": "123", "place": f"{pipeline.input}:0:3", "time": T + 60_000, "until": T + 120_000}]
    assert "\x1b" not in operator("keys").output
    redis.kill()

    assert [operator.fate(offset, "--dead-letters", dead) for offset in (0, 1, 2, 3, 4, 5, 6, 7, 9)] == [
        ("before_start",),
        ("kept", 1),
        ("duplicate", 1),
        ("kept", 3),
        ("duplicate", 3),
        ("keyless",),
        ("tombstone",),
        ("dead_lettered",),
        ("not_yet_processed",),
    ]
    assert {operator.fate(8), operator.fate(0, partition=1)} in (
        {("kept", 8), ("duplicate", 8)},
        {("kept", 0), ("duplicate", 0)},
    )
    assert operator.fate(7) == ("dead_lettered",)
    assert operator.fate(7, "--dead-letters", f"{dead}.other") == ("not_kept",)
    text = operator("explain", "--at", f"{pipeline.input}:0:4").stdout
    assert f"set aside as a conflict with {pipeline.input}:0:3" in text
    assert "payload differs" in text
    assert operator("explain", "123").stdout.splitlines()[-1] == (
        f"123 was kept at {pipeline.input}:0:3, with the time 2023-11-14T22:14:20Z. "
        "Copies are dropped until 2023-11-14T22:15:20Z."
    )
    assert operator("explain", "new").stdout == (
        "No record with the key new has been kept.\nThis pipeline's key is id.\n"
        "1 input offset(s) are not yet processed.\n"
    )
    assert "has no offset 10 yet" in operator("explain", "--at", f"{pipeline.input}:0:10", status=1).stderr
    assert "pipeline's input" in operator("explain", "--at", f"{pipeline.output}:0:0", status=2).stderr
    assert operator.json("status", "--interval", "1ms", status=1)["redis"]["state"] == "unreachable"
    assert "Cannot reach Redis" in operator("forget", "123", status=1).stderr


def test_readings_that_the_journal_leaves_out_are_judged_again(pipeline, operator):
    def reading(seconds, device, value):
        return at(seconds, {"v": value}, key=device)

    flags = ("--key", "record:key", "--mode", "changes", "--tolerance", "0.5", "--compare", "v")
    values = [(0, "a", 1), (1, "a", 1.4), (2, "a", 5), (3, "a", 5), (4, "a", 1), (-5, "a", 9), (5, "b", 1)]
    pipeline.send(*(reading(*each) for each in values), at(6, None, key="b"), reading(7, "a", 1))
    pipeline.run(*flags)
    assert len(pipeline.read()) == 7
    assert list(map(operator.fate, range(9))) == [
        ("kept", 0),
        ("duplicate", 0),
        ("kept", 2),
        ("duplicate", 2),
        ("kept", 4),
        ("late",),
        ("kept", 6),
        ("tombstone",),
        ("kept", 8),
    ]
    assert operator.keys() == ["a"]
    assert operator.json("explain", "a")["kept"][-1]["record"]["place"] == f"{pipeline.input}:0:8"
    assert operator.json("explain", "b")["outcome"] == "cleared"


def test_what_the_journal_has_lost_is_read_from_the_topics(pipeline, operator, topics):
    journal = InternalTopics.of(pipeline.name).journal
    pipeline.create(2)
    worker = pipeline.start("--key", "id", "--window", "4s", "--grace", "2s")
    operator.feed(worker, at(0, {"id": "old"}), at(1, {"id": "old"}), at(2, {"id": "old", "n": 1}))
    worker.wait_until(lambda: not topics.read(journal))
    now = int(time.time() * 1000)
    worker.stop()
    # Each partition's first claim shows how far the journal reaches, however long the next run takes to start.
    pipeline.send(*(Record({"id": number}, partition=number) for number in (0, 1)))
    pipeline.send(*(Record({"id": "new"}, partition=number, timestamp=now) for number in (0, 1)))
    pipeline.run("--key", "id", "--window", "4s", "--grace", "10m")  # so that a slow run trims no further

    assert [operator.fate(offset) for offset in range(3)] == [("kept", 0), ("duplicate", 0), ("set_aside",)]
    assert {operator.fate(4)[0], operator.fate(1, partition=1)[0]} == {"kept", "duplicate"}

    def story(*args):
        told = operator.json("explain", *args)
        return told["outcome"], [(each["fate"], bool(each["input"])) for each in told["records"]]

    assert story("old") == ("expired", [("published", True), ("duplicate", True), ("conflict", True)])
    said = operator("explain", "old").stdout
    assert f"was published at {pipeline.output}:0:0" in said
    assert f"was dropped as a duplicate of {pipeline.input}:0:0" in said
    assert story("old", "--since", "1d") == ("too_old", [])
    assert story("new", "--since", "1d") == ("kept", [("published", True), ("duplicate", True)])
    assert "too old to tell" in operator("explain", "never").stdout
    assert "--since takes" in operator("explain", "old", "--since", "lately", status=2).stderr
    topics.trim(pipeline.input, {0: 1})
    assert story("old")[1][0] == ("published", False)
    topics.trim(pipeline.output, {0: 1})
    assert (story("old")[0], operator.fate(1)) == ("not_published", ("too_old",))


def test_each_record_is_explained_and_verified_by_the_settings_of_its_time(pipeline, operator):
    def events(*pairs):
        return [{"id": number, "order": order} for number, order in pairs]

    pipeline.send(*events((1, "a"), (2, "a"), (1, "b")))
    pipeline.run("--key", "id", "--ignore", "order")
    pipeline.send(*events((3, "a"), (4, "c")))
    pipeline.run("--key", "order", "--ignore", "id")
    assert [operator.fate(offset)[:2] for offset in range(3)] == [("kept", 0), ("kept", 1), ("duplicate", 0)]
    assert [operator.fate(offset)[0] for offset in (3, 4)] == ["duplicate", "kept"]
    report = operator.json("verify")
    assert (report["input_records"], report["findings"], report["unjudged"]) == (5, [], {})

    pipeline.topics.send(pipeline.output, [pipeline.read(pipeline.input)[2]])
    (finding,) = [each for each in operator.json("verify", status=1)["findings"] if each["kind"] == "repeated"]
    assert finding["input"] == f"{pipeline.input}:0:2"


def test_mistakes_are_named_and_create_nothing(pipeline, operator, command, topics):
    commands = (["status"], ["explain", "a"], ["keys"], ["forget", "a"], ["purge", "--match", "*", "--yes"], ["expand"])
    for args in commands:
        assert "No pipeline named" in operator(*args, status=1).stderr
    assert not [topic for topic in topics.names() if pipeline.name in topic]

    pipeline.send({"id": "a"})
    pipeline.run("--key", "id")
    for args in commands[1:]:  # `status` takes any settings, since it is asked while others are rolled out
        assert "window is 1h there and 2h here" in operator(*args, "--window", "2h", status=2).stderr
    assert "key is id there and other here" in operator("forget", "a", "--key", "other", status=2).stderr
    assert "hash-keys" in operator("forget", "a", "--hash-keys", status=2).stderr
    brokers = ("--brokers", pipeline.brokers)
    assert "Give its URL" in command("forget", "a", "--name", pipeline.name, *brokers, status=2).stderr
    assert f"--name {pipeline.name}?" in command("keys", "--name", pipeline.name[:-1], *brokers, status=1).stderr
    assert "empty part" in operator("forget", "a", "", status=2).stderr
    assert "TOPIC:PARTITION:OFFSET" in operator("explain", "--at", "orders/0/1", status=2).stderr
    assert "--name or --output" in command("status", status=2).stderr
    assert operator.keys(*pipeline.args("--key", "$.id")) == ["a"]
