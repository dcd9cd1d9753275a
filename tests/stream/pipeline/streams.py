"""Streams with retries in them, and the check that a pipeline kept its promise."""

import random
from collections import Counter

from testbed.topics import Record


def with_retries(ids, partitions, seed=1):
    """Each id once, and every third again a little later, mostly in another partition."""
    rng = random.Random(seed)
    order = [(place, each) for place, each in enumerate(ids)]
    order += [(place + rng.uniform(0, 50), each) for place, each in order[::3]]
    return [Record({"id": each}, partition=rng.randrange(partitions)) for _, each in sorted(order)]


def ids_in(pipeline, topic=None):
    return [record.json["id"] for record in pipeline.read(topic)]


def assert_each_once(pipeline, ids):
    found, wanted = Counter(ids_in(pipeline)), Counter(ids)
    assert {"lost": list(wanted - found), "repeated": list(found - wanted)} == {"lost": [], "repeated": []}


def wait_caught_up(pipeline, command):
    ends = {number: end for number, end in pipeline.topics.ends(pipeline.input).items() if end}

    def reached():
        committed = pipeline.topics.committed(pipeline.name, pipeline.input)
        return all(committed.get(number, 0) >= end for number, end in ends.items())

    command.wait_until(reached, what="the end of the input")


def whole(record):
    """All of a record that must survive."""
    return record.key, record.value, record.headers, record.timestamp
