"""State that outlives a run: read as keys come up, and written only once the run has succeeded."""

import json
import pickle
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from firstseen.batch.engine.digests import DigestTable, digests_of
from firstseen.batch.engine.packed import PackedState, as_matrix
from firstseen.batch.engine.rule import Rule, outermost
from firstseen.batch.engine.state import Slot
from firstseen.batch.engine.storage import Storage
from firstseen.identity.keys import SEPARATOR
from firstseen.model.claims import claims_in, times_of, without_position
from firstseen.settings import FOREVER, Settings

SPELLING = SEPARATOR
"""With this in front, a key that is a digest names its original values. No real key starts with a separator."""

_LAST_RUN = SEPARATOR + SEPARATOR + b"last run"  # a JSON object, whose unknown members are ignored
_BYTES_A_ROW = 100  # a guess, for an input of unknown size


def pages_of_keys(storage: Storage) -> Iterator[list[bytes]]:
    return ([key for key in page if not key.startswith(SPELLING)] for page in storage.pages())


def forgetting(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The changes that take these keys out of a storage."""
    return dict.fromkeys([*keys, *(SPELLING + key for key in keys)], b"")


def life_ms(settings: Settings) -> int | None:
    """How long saved claims live, or None for ever. With --time, tomorrow's export may hold today's rows again."""
    if settings.window == FOREVER or (settings.time and "grace" not in settings.model_fields_set):
        return None
    return settings.window + settings.grace


class SavedState:
    """A `State` that starts from a storage, where all of a key's claims are one value. Changes wait on disk.

    `input_bytes` is the size of the input, if that is known. For a large one, the whole storage is read at once.
    """

    def __init__(self, storage: Storage, settings: Settings, input_bytes: int | None = None) -> None:
        self._storage, self._settings, self._rule = storage, settings, Rule.of(settings)
        self.in_memory = PackedState(self._rule.slot_bytes)
        """What is known so far. It is complete for the keys that have been given to `load`."""
        self.last_run: dict[str, Any] = json.loads(storage.get([_LAST_RUN])[0] or "{}")
        """What the previous run noted for this one. `commit` saves it as it then is."""
        self._input_bytes, self._rows = input_bytes or 0, 0
        self._has_everything = False
        self._met = DigestTable()
        self._spool = TemporaryFile()  # noqa: SIM115
        self._spooled = 0

    def find(self, keys: Sequence[bytes], buckets: Sequence[int], steps: Sequence[int]) -> dict[Slot, bytes]:
        self.load(keys)
        return self.in_memory.find(keys, buckets, steps)

    def save(self, values: Mapping[Slot, bytes]) -> None:
        if values:
            self.in_memory.save(values)
            self._put_off(values, {})

    def save_spellings(self, spellings: Mapping[bytes, bytes]) -> None:
        """Save the original values of keys that are stored as digests, so that --deleted can write them later."""
        self._put_off({}, {SPELLING + key: spelling for key, spelling in spellings.items()})

    def spellings(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return {key: value for key, value in zip(keys, self._storage.get([SPELLING + key for key in keys])) if value}

    def load(self, keys: Sequence[bytes]) -> None:
        """Make sure that what is stored for these keys is in memory."""
        self._rows += len(keys)
        if not (self._has_everything or self._rule.has_buckets):
            self._load_everything(self._storage.everything(max(self._input_bytes, self._rows * _BYTES_A_ROW)))
        if not self._has_everything:
            self.meet(keys)

    def meet(self, keys: Sequence[bytes]) -> None:
        """Note that these keys are in the input, and load those that are new to this run."""
        distinct = dict.fromkeys(keys)
        new = list(compress(distinct, self._met.add(digests_of(distinct))[1].tobytes()))
        if not self._has_everything:
            stored = ((key, value) for key, value in zip(new, self._storage.get(new)) if value)
            self.in_memory.save(
                {(key, bucket): claims for key, value in stored for bucket, claims in self._by_bucket(value).items()}
            )

    def _load_everything(self, pages: Iterator[list[tuple[bytes, bytes]]] | None) -> None:
        """What this run has put in a slot is newer, and stays."""
        self._has_everything = pages is not None
        for page in pages or ():
            del page[bisect_left(page, (SPELLING,)) :]  # Nothing sorts after what is not a key.
            keys, values = (list(map(itemgetter(at), page)) for at in (0, 1))
            digests, lengths = digests_of(keys), np.fromiter(map(len, values), np.int64, len(values))
            for length in np.flatnonzero(np.bincount(lengths))[::-1]:  # The first values set the room for all.
                chosen = lengths == length
                self.in_memory.fill(digests[chosen], as_matrix(list(compress(values, chosen.tobytes()))))

    def gone(self) -> tuple[list[bytes], int]:
        """Return the stored keys that this run has not met, and how many are stored in all."""
        gone: set[bytes] = set()
        count = 0
        for page in pages_of_keys(self._storage):
            gone.update(compress(page, (self._met.find(digests_of(page)) == 0).tobytes()))
            count += len(page)
        return sorted(gone), count

    def commit(self, forgotten: Sequence[bytes] = ()) -> None:
        """Write what this run kept. If that stops half way, the next run repeats the rest."""
        self._storage.write(self._changes(forgotten), life_ms(self._settings))

    def close(self) -> None:
        self._spool.close()

    def _put_off(self, values: Mapping[Slot, bytes], spellings: Mapping[bytes, bytes]) -> None:
        pickle.dump((values, spellings), self._spool, pickle.HIGHEST_PROTOCOL)
        self._spooled += 1

    def _changes(self, forgotten: Sequence[bytes]) -> Iterator[dict[bytes, bytes]]:
        yield forgetting(forgotten) | ({_LAST_RUN: json.dumps(self.last_run).encode()} if self.last_run else {})
        self._spool.seek(0)
        for _ in range(self._spooled):
            values, spellings = pickle.load(self._spool)
            yield spellings
            if not self._rule.has_buckets:
                yield {key: without_position(value) for (key, _), value in values.items()}
                continue
            added: dict[bytes, list[bytes]] = defaultdict(list)
            for (key, _), value in values.items():
                added[key] += map(without_position, claims_in(value))
            # By the clock, only a key's latest claims can be met again.
            stored = self._storage.get(list(added)) if self._settings.time else [None] * len(added)
            yield {key: self._thinned((old or b"") + b"".join(rows)) for (key, rows), old in zip(added.items(), stored)}

    def _thinned(self, claims: bytes) -> bytes:
        return b"".join(map(outermost, self._by_bucket(claims).values())) if self._rule.slides else claims

    def _by_bucket(self, value: bytes) -> dict[int, bytes]:
        if not self._rule.has_buckets:
            return {0: value}
        rows, buckets = claims_in(value), defaultdict[int, bytes](bytes)
        for bucket, row in zip(self._rule.buckets_of(times_of(rows)), rows):
            buckets[bucket] += row
        return buckets
