"""A backlog in several partitions is judged in the order of its timestamps, where the mode depends on order."""

import time

from testbed.topics import Record

MINUTE = 60_000


def test_mode_changes_keeps_a_price_that_came_back_through_another_partition(pipeline):
    began = int(time.time() * 1000) - MINUTE
    pipeline.create(2)
    readings = (1, 0, 10), (0, 5000, 11), (1, 10_000, 10), (1, 15_000, 10)
    pipeline.send(*(Record({"id": 1, "price": price}, None, None, at, began + ms) for at, ms, price in readings))
    pipeline.run("--key", "id", "--mode", "changes", "--workers", 2)
    assert sorted(record.timestamp - began for record in pipeline.read()) == [0, 5000, 10_000]


def test_sliding_gives_one_alert_for_a_chain_that_goes_through_both_partitions(pipeline):
    began = int(time.time() * 1000) - 120 * MINUTE
    pipeline.create(2)
    pipeline.send(*(Record({"id": 1}, None, None, n // 15 % 2, began + n * MINUTE) for n in range(120)))
    pipeline.run("--key", "id", "--sliding", "--window", "10m", "--workers", 2)
    assert [record.timestamp for record in pipeline.read()] == [began]
