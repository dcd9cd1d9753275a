"""The `with` block in which a caller processes one batch: judge on the way in, and claim the keys on the way out."""

import asyncio
from collections.abc import Sequence
from itertools import filterfalse
from typing import Generic, TypeVar

from firstseen.api.fresh import Fresh
from firstseen.api.judge import Judge
from firstseen.api.messages import to_records
from firstseen.api.outage import patiently, patiently_in_thread
from firstseen.batch.engine.lookup import Lookup

T = TypeVar("T")


class Block(Generic[T]):
    """Use it once, in `with` or in `async with`. The latter does all that may block in a thread."""

    def __init__(self, judge: Judge, messages: list[T], timeout_s: float | None = None) -> None:
        self._judge, self._messages, self._timeout_s = judge, messages, timeout_s

    def __enter__(self) -> Fresh[T]:
        return patiently(self._look_up, self._timeout_s)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._close()
            patiently(self._judge.save, self._timeout_s)

    async def __aenter__(self) -> Fresh[T]:
        return await patiently_in_thread(self._look_up, self._timeout_s)

    async def __aexit__(self, failure: object, *_: object) -> None:
        if failure is None:
            # Explaining a conflict may take a schema from the registry.
            if self._outcome.conflicts and not self._judge.has_explained_conflicts:
                await asyncio.to_thread(self._close)
            else:
                self._close()
            await self._save()

    async def _save(self) -> None:
        if self._judge.has_unsaved:
            await patiently_in_thread(self._judge.save, self._timeout_s)

    def _look_up(self) -> Fresh[T]:
        lookup = self._judge.look_up(to_records(self._messages, self._judge.settings))
        return self._open(lookup, range(len(self._messages)))

    def _open(self, lookup: Lookup, indexes: Sequence[int]) -> Fresh[T]:
        """Judge the records at these indexes of the lookup. They are also the indexes of their messages."""
        self._lookup, self._outcome = lookup, lookup.judge(indexes)
        self._passed = list(filterfalse(self._outcome.originals.__contains__, indexes))
        message_at = self._messages.__getitem__
        conflicts = [] if self._judge.settings.on_conflict == "drop" else self._outcome.conflicts
        self._fresh = Fresh(map(message_at, self._passed), list(map(message_at, conflicts)))
        return self._fresh

    def _close(self) -> None:
        """Hand the judge the claims of the messages that the caller processed, unless that would lose a conflict."""
        lookup, outcome = self._lookup, self._outcome
        if (taken := self._fresh.taken()) is not None:
            left = {index for index in self._passed if id(self._messages[index]) not in taken}
            if left:
                lookup.rewind()
                outcome = lookup.judge(sorted({*range(min(left)), *self._passed} - left))
        if outcome.conflicts and not (self._judge.settings.on_conflict or self._fresh.conflicts_were_read):
            raise self._judge.unread_conflicts(lookup, outcome)
        self._judge.processed(lookup, outcome)
