"""A topic that moves from JSON to Avro, and of which only some records are judged, as every command sees it."""

import json

from testbed.accounts import account_event
from testbed.command import firstseen
from testbed.registry import MockRegistry


def test_two_formats_only_some_records_and_a_malformed_one(pipeline):
    with MockRegistry() as registry:
        registry.knows_guids = False
        a, b, test = (account_event(registry, f"{pipeline.input}-value", "Locked", each) for each in ("a", "b", "test"))
        malformed = b"\x01this is not avro at all"
        sent = [b'{"account": "a"}', a, b, b'{"account":"b"}', test, test, malformed, a]
        pipeline.send(*sent)
        flags = ["--key", "account", "--format", "json", "--format", "avro", "--schema-registry", registry.url]
        flags += ["--only", "account != 'test'"]

        summary = json.loads(pipeline.run(*flags, "--json").stdout)
        counts = [summary[name] for name in ("kept", "duplicate", "excluded", "keyless")]
        assert (counts, "conflict" in summary["oddities"]) == ([2, 3, 2, 1], False)
        assert [record.value for record in pipeline.read()] == [sent[0], b, test, test, malformed]

        def command(*words):
            own = ["--name", pipeline.name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
            result = firstseen(*words, *own)
            assert result.returncode == (words == ("status",)), result.output  # It objects that no worker runs.
            return " ".join(result.stdout.split())

        given = [*flags, "--input", pipeline.input, "--output", pipeline.output]
        assert "2 record(s) passed unchecked, left out by --only" in command("status")
        assert "--only leaves it out" in command("explain", "--at", f"{pipeline.input}:0:5", *flags[6:8])
        assert f"such as {pipeline.input}:0:6" in command("check", *given)
        assert "1 of them have no usable key" in command("rekey", *given, "--fold-case")
        command("verify", *given)
