"""A busy worker stores fingerprints of bytes. That must make no copy a conflict, and hide none."""

import json
import logging

import pytest

from firstseen import run
from firstseen.model.claims import Claim
from firstseen.stream.journal.formats import ENTRIES
from firstseen.stream.worker import contents
from testbed.topics import Record
from tests.stream.deployments.helpers import invoke

COUNT = 6000  # enough for several full batches


def order(number, note="a", spacing=""):
    return f'{{"id":{number},{spacing}"note":"{note}"}}'.encode()


def claimed_by_bytes(pipeline):
    """The offsets whose claims have that kind, which are also their orders' numbers."""
    entries = [ENTRIES.decode(record.value) for record in pipeline.read(f"firstseen.{pipeline.name}.journal")]
    return [Claim.of(row).offset for entry in entries for row in entry.values if Claim.of(row).fingerprint & 1]


def set_aside(pipeline):
    return [record.value for record in pipeline.read(f"firstseen.{pipeline.name}.conflicts")]


def ask(pipeline, *command):
    return json.loads(invoke(*command, "--json", *pipeline.args("--key", "id")).stdout)


@pytest.fixture
def quick(pipeline):
    pipeline.create()
    pipeline.topics.send(pipeline.input, map(order, range(COUNT)), {"linger.ms": 5000})  # so that they arrive at once
    pipeline.run("--key", "id")
    numbers = claimed_by_bytes(pipeline)
    assert len(numbers) >= 100
    return numbers


def test_a_respaced_copy_is_no_conflict_unless_its_original_is_gone(pipeline, quick):
    early, gone, late = quick[0], quick[1], quick[-1]
    pipeline.send(order(early, spacing=" "))
    pipeline.run("--key", "id")
    pipeline.topics.trim(pipeline.input, {0: gone + 1})
    pipeline.send(order(gone), order(gone, spacing=" "), order(late), order(late, spacing=" "), order(late, "b"))
    pipeline.run("--key", "id")

    assert set_aside(pipeline) == [order(gone, spacing=" "), order(late, "b")]
    explained = [ask(pipeline, "explain", "--at", f"{pipeline.input}:0:{COUNT + n}") for n in range(6)]
    assert [each["conflict"] for each in explained] == [False, False, True, False, False, True]
    verified = ask(pipeline, "verify")
    assert (verified["lost"], verified["conflicts"]) == (0, 1)
    ask(pipeline, "recover", "--yes")
    assert len(pipeline.read()) == COUNT


def test_ignore_may_be_added_later(pipeline, quick):
    pipeline.send(order(quick[0]), order(quick[1], "b"))
    pipeline.run("--key", "id", "--ignore", "note")
    assert set_aside(pipeline) == []


def test_after_many_mismatches_claims_go_by_value_and_slow_reads_leave_the_transaction(
    pipeline, quick, monkeypatch, caplog
):
    pipeline.send(*(order(n, "b" if n % 1000 == 0 else "a", " ") for n in range(COUNT)))
    pipeline.send(*map(order, range(COUNT, 2 * COUNT)))
    monkeypatch.setattr(contents, "_READING_S_MAX", -1)
    servers = {"name": pipeline.name, "brokers": pipeline.brokers, "redis": pipeline.redis_url}
    with caplog.at_level(logging.DEBUG, "firstseen"):
        run(input=pipeline.input, output=pipeline.output, key="id", until_caught_up=True, **servers)

    assert caplog.text.count("originals take too long") == 1
    assert set_aside(pipeline) == [order(n, "b", " ") for n in range(0, COUNT, 1000)]
    assert len(pipeline.read()) == 2 * COUNT
    assert claimed_by_bytes(pipeline) == quick


def test_claims_of_a_compacted_input_go_by_value(pipeline):
    pipeline.create(1, {"cleanup.policy": "compact"})
    pipeline.send(*(Record(order(n), key=str(n)) for n in range(COUNT)))
    pipeline.run("--key", "id")
    assert (len(pipeline.read()), claimed_by_bytes(pipeline)) == (COUNT, [])
