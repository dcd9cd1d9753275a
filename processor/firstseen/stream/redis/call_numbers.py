"""Noticing that a server which hides its identity has lost writes, as in a failover behind a proxy.

A worker numbers its calls to each shard, and the epoch key holds the last number. Redis loses writes from the end, so
a shard that holds a number holds all that came before it.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence

from firstseen.stream.ports import Receipt
from firstseen.stream.redis.epoch_keys import Shard

MOST_WORKERS = 1000
"""Each worker that has ever started in an epoch has a field in the epoch key. A restore clears them."""

_FIELD = b"w:"


class CallNumbers:
    """One worker's calls in one epoch, and those of others that it has yet to find in Redis."""

    def __init__(self, epoch: int, shards: int) -> None:
        self.epoch = epoch
        self._worker = secrets.token_hex(8)
        self._numbered = [0] * shards
        self._previous = [0] * shards  # the call that the next one must find
        self._answered = [0] * shards
        self._expected: dict[str, Sequence[int]] = {}

    def next_call(self, shard: int) -> tuple[int, bytes]:
        """A new call's number, and the end of its header."""
        self._numbered[shard] += 1
        number, previous = self._numbered[shard], self._previous[shard]
        self._previous[shard] = number
        return number, b" %b %d %d" % (_field(self._worker), previous, number)

    def note_answer(self, shard: int, number: int) -> None:
        self._answered[shard] = max(number, self._answered[shard])

    def drop_unanswered(self) -> None:
        """Nothing rests on a call whose reply was never read, so Redis need not hold it."""
        self._previous = list(self._answered)

    def receipt(self, shards: int) -> Receipt:
        return Receipt(epoch=self.epoch, worker=self._worker, calls=tuple(self._answered[:shards]))

    def expect(self, receipts: Iterable[Receipt]) -> list[bytes]:
        """Take on other workers' calls, and return the fields in which to look for all that are expected."""
        for receipt in receipts:
            if receipt.epoch == self.epoch:
                known = self._expected.get(receipt.worker, receipt.calls)
                self._expected[receipt.worker] = list(map(max, known, receipt.calls))
        return list(map(_field, self._expected))

    def are_held_by(self, shards: Sequence[Mapping[bytes, bytes | None]]) -> bool:
        """Whether these epoch keys hold every expected call."""
        return all(
            int(fields.get(_field(worker)) or 0) >= number
            for worker, calls in self._expected.items()
            for fields, number in zip(shards, calls)
        )

    def note_found(self) -> None:
        """Each shard has answered a call of ours after the expected ones, so ours stand for them from now on."""
        self._expected = {}

    def are_missing_in(self, shards: Sequence[Shard]) -> bool:
        self.expect([self.receipt(len(shards))])
        return not self.are_held_by([shard.fields for shard in shards])


def has_too_many_workers(shards: Sequence[Shard]) -> bool:
    return sum(name.startswith(_FIELD) for name in shards[0].fields) > MOST_WORKERS


def _field(worker: str) -> bytes:
    return _FIELD + worker.encode()
