"""A file of Debezium's changes, which has no Kafka keys."""

import json

import pytest


def lines(text, **source):
    """`B7` updates a row to B at position 7."""
    events = ({"op": "u", "after": state, "source": {"pos": int(at), **source}} for state, at in text.split())
    return "".join(json.dumps(event) + "\n" for event in events).encode()


@pytest.mark.usefixtures("any_blocks")
def test_a_change_that_one_transaction_makes_twice_is_written(pipe):
    assert pipe(lines("B7 A7 B7 C8 C8"), preset="debezium").output == lines("B7 A7 B7 C8")


def test_old_changes_of_one_second_are_written_once(pipe):
    export = lines("A1 B2 C3", ts_ms=1000)
    assert pipe(export, export, preset="debezium", window="1h").output == export
