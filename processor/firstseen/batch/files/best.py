"""--keep: read everything once to find the best of each key's copies, then go through the rows again."""

import math
import operator
import pickle
import struct
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import compress
from tempfile import TemporaryFile
from typing import Any, cast

from firstseen.batch.engine.lookup import Lookup
from firstseen.batch.engine.packed import PackedState
from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import Slot
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.grid import Grid
from firstseen.batch.files.positions import Positions, position_in
from firstseen.model.claims import CLAIM_BYTES
from firstseen.model.records import Rank
from firstseen.settings import Settings

_RANK = struct.Struct("<dd")


def with_best(
    batches: Iterable[FileBatch], positions: Positions, settings: Settings
) -> Iterator[tuple[FileBatch, dict[int, bytes]]]:
    """Yield each batch and, for each row that a better copy replaces, the claim of the best.

    The batches are kept in a temporary file between the two passes, so the input may be a stream.
    """
    best, firsts, rule = PackedState(), PackedState(), Rule.of(settings)
    with TemporaryFile() as spool:
        count = 0
        for batch in batches:
            rows = positions.claims(batch)
            groups = _groups(batch, rows, firsts, rule)
            _choose(batch, rows, groups, best, settings)
            batch.identities.ranks = batch.identities.time_values = ()
            if not settings.proto:  # The two lists differ only in line endings, so store one.
                batch.records.values = cast(Any, batch.raw)
            if isinstance(batch.cells, Grid) and settings.on_duplicate != "tag":  # Only a tag needs them again.
                batch.cells = None
            pickle.dump((batch, groups), spool, pickle.HIGHEST_PROTOCOL)
            count += 1
        spool.seek(0)
        for _ in range(count):
            batch, groups = pickle.load(spool)
            keys = batch.identities.keys
            chosen = best.find(list(filter(None, keys)), list(compress(groups, keys)), (0,))
            rivals = enumerate(zip(map(chosen.get, zip(keys, groups)), positions.claims(batch)))
            yield batch, {at: held[:CLAIM_BYTES] for at, (held, row) in rivals if held and not held.startswith(row)}


def _groups(batch: FileBatch, rows: list[bytes], firsts: PackedState, rule: Rule) -> list[int]:
    """In a window, a row competes with its key's first row and with the others that would be dropped against that."""
    if not rule.has_buckets:
        return [0] * len(rows)
    outcome = Lookup(firsts, rule, batch.records, batch.identities, rows).judge(range(len(rows)))
    firsts.save(outcome.to_save)
    return [position_in(outcome.originals.get(index, row)) for index, row in enumerate(rows)]


def _choose(batch: FileBatch, rows: list[bytes], groups: list[int], best: PackedState, settings: Settings) -> None:
    keys = batch.identities.keys
    slots: list[Slot] = list(zip(filter(None, keys), compress(groups, keys)))
    if settings.keep == "last" and not settings.time:
        best.save(dict(zip(slots, compress(rows, keys))))
        return
    held = best.find(list(filter(None, keys)), list(compress(groups, keys)), (0,))
    beats = operator.ge if settings.keep == "last" else operator.gt
    better: dict[Slot, bytes] = {}
    for slot, row, rank in zip(slots, compress(rows, keys), map(_two_floats, compress(batch.identities.ranks, keys))):
        rival = better.get(slot) or held.get(slot)
        if not rival or beats(rank, _RANK.unpack_from(rival, CLAIM_BYTES)):
            better[slot] = row + _RANK.pack(*rank)
    best.save(better)


def _two_floats(rank: Rank) -> tuple[float, float]:
    """Split a rank into the nearest float and the remainder. One float would round a time in nanoseconds."""
    try:
        nearest = float(rank)
    except OverflowError:
        return (math.inf if rank > 0 else -math.inf), 0
    if isinstance(rank, int):
        return nearest, rank - int(nearest)
    return nearest, float(rank - Decimal(repr(nearest))) if isinstance(rank, Decimal) and math.isfinite(nearest) else 0
