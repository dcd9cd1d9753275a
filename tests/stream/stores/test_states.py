"""The store of mode `changes`."""

import random

import pytest

from firstseen.model.claims import Candidates, source_of
from firstseen.stream.entries import States
from firstseen.stream.ports import OffsetRange, Progress
from firstseen.stream.signals import Redo, Void
from tests.stream.stores.driver import TAG, W, forgetting, record

SOURCE = source_of(TAG, 0)


class Partition:
    """Readings are (entity, time, value), where None is a tombstone."""

    def __init__(self, driver):
        self.driver, self.store, self.mark, self.journal = driver, driver.store, 0, []
        self.restore()

    def restore(self):
        self.driver.restore(*self.journal, progress={SOURCE: Progress(self.mark, 0)})

    def judge(self, *readings, start=None):
        start = self.mark if start is None else start
        sent = [record(key, time, offset=start + number) for number, (key, time, _) in enumerate(readings)]
        times, values = [each.time for each in sent], [value for _, _, value in readings]
        batch = Candidates([each.key for each in sent], [each.row for each in sent], times, times, values)
        self.span = OffsetRange(SOURCE, start, start + len(sent))
        self.verdicts = self.store.judge(self.driver.epoch, batch, [self.span])()
        return [index not in self.verdicts.originals for index in range(len(sent))]

    def commit(self, settle=True):
        states, self.mark = self.verdicts.states, self.span.end
        self.journal.append(States(epoch=0, at=0, keys=list(states), values=list(states.values())))
        if settle:
            self.store.settle(
                self.driver.epoch, [self.span], {SOURCE: Progress(self.mark, 0)}, 0, 0, [self.verdicts.deferred]
            )


@pytest.fixture
def partition(drive, server):
    return Partition(drive("changes", server))


def test_verdicts_are_those_of_the_plain_rule_through_aborts_and_restores(partition):
    chance, last_kept, time = random.Random(1), {}, 0
    for _ in range(40):
        readings, expected = [], []
        for _ in range(chance.randint(1, 60)):
            time += chance.choice([0, 1, W // 20])
            key, value = chance.randrange(8), chance.choice([b"on", b"on", b"on", b"off", None])
            kept_at, kept_value = last_kept.get(key, (0, None))
            readings.append((key, time, value))
            expected.append(value is None or value != kept_value or time - kept_at >= W)
            if expected[-1]:
                last_kept[key] = time, value
        if chance.random() < 0.4:
            partition.judge(*readings)
            if chance.random() < 0.5:
                partition.restore()
        assert partition.judge(*readings) == expected
        partition.commit()


def test_a_commit_that_redis_missed_voids_the_epoch_and_a_replaced_worker_is_refused(partition):
    partition.judge(("a", 0, b"on"))
    partition.commit(settle=False)
    with pytest.raises(Void):
        partition.judge(("a", 1, b"on"))
    partition.restore()
    with pytest.raises(Redo, match="below"):
        partition.judge(("a", 0, b"on"), start=0)
    assert partition.judge(("a", 1, b"on")) == [False]


def test_states_are_forgotten_and_left_behind_with_their_epoch(partition):
    partition.judge(*((key, 0, b"on") for key in "abc"))
    partition.commit()
    partition.journal.append(forgetting("a"))
    partition.judge(("d", 0, b"on"))
    partition.commit()
    partition.journal.pop()
    partition.restore()
    partition.driver.delete("b")
    assert partition.judge(*((key, 1, b"on") for key in "abcd")) == [True, True, False, True]
