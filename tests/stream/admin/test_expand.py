import json

import pytest
from confluent_kafka import TopicPartition

from firstseen.settings import Settings
from firstseen.stream.admin.expand import Expander, NoOriginal
from testbed.command import firstseen
from testbed.topics import Record, results


def test_tokens_come_back_until_their_originals_age_out(pipeline, operator, topics):
    values = [b"first", b"\xff\x00", b"first", None, b"\xff\x00"]
    pipeline.send(*(Record(value, key=value, headers=[("n", str(n))]) for n, value in enumerate(values)))
    pipeline.run("--key", "record:key", "--format", "raw", "--on-duplicate", "token")
    output = pipeline.read()
    assert output[2].json["offset"] == 0

    assert operator("expand").stdout_bytes == b"".join((value or b"") + b"\n" for value in values)
    last = json.loads(operator("expand", "--json").stdout.splitlines()[-1])
    assert (last["value"], last["headers"], last["was_token"]) == ({"base64": "/wA="}, [["n", "4"]], True)

    with Expander(Settings(brokers=pipeline.brokers, input=pipeline.input)) as expander:
        assert [expander.expand(record.value, record.headers) for record in output] == values
        token, mark = output[2].json, output[2].headers
        for forged, message in (
            (token | {"topic": pipeline.output}, "name it with --input"),
            (token | {"topic_id": "another"}, "was deleted"),
            (token | {"partition": 9}, "is gone"),
            (token | {"offset": 10**30}, "holds no record"),
            ([], "not a token"),
        ):
            with pytest.raises(NoOriginal, match=message):
                expander.expand(json.dumps(forged).encode(), mark)

    results(topics.admin.delete_records([TopicPartition(pipeline.input, 0, 1)]))
    aged = operator("expand", status=1)
    assert f"The original at {pipeline.input}:0:0 is gone: it has aged out" in aged.stderr
    assert aged.stdout_bytes.splitlines()[2:] == [output[2].value, b"", b"\xff\x00"]
    assert [operator.fate(0), operator.fate(2)] == [("kept", 0), ("duplicate", 0)]

    pipeline.send(Record(b"unread", key="k"))
    results(topics.admin.delete_records([TopicPartition(pipeline.input, 0, 6)]))
    pipeline.run("--key", "record:key", "--format", "raw")
    assert operator.fate(5) == ("skipped",)


def test_a_file_expands_with_no_server(tmp_path, command):
    rows = b'{"id":1,"text":"a long enough line"}\n{"id":2}\n{"id":1,"text":"a long enough line"}\n'
    tokenised = firstseen("pipe", "--key", "id", "--on-duplicate", "token", stdin=rows).stdout_bytes
    assert tokenised != rows
    assert firstseen("expand", stdin=tokenised).stdout_bytes == rows

    path = tmp_path / "tokens.jsonl"
    path.write_bytes(tokenised)
    result = command("expand", path, "--json")
    assert (result.stdout_bytes, json.loads(result.stderr)["expanded"]) == (rows, 1)
    path.write_bytes(tokenised.partition(b"\n")[2])
    assert "not in its place" in command("expand", path, status=1).stderr
