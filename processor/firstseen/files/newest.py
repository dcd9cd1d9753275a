"""--keep last: read everything once to find each key's newest row, then go through the rows again."""

import pickle
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile

from firstseen.files.batch import Batch
from firstseen.model.claims import ROW


def with_newest(batches: Iterable[tuple[Batch, int]], by_time: bool) -> Iterator[tuple[Batch, int, dict[int, bytes]]]:
    """Yield each batch and its base, and for each row that a newer one replaces, the newest one's claim.

    Of rows with one time, the later in the input is the newer. The rows wait on disk, so a stream works too.
    """
    newest: dict[bytes, bytes] = {}
    with TemporaryFile() as spool:
        count = 0
        for batch, base in batches:
            found = batch.identities
            for key, line, time, fingerprint in zip(found.keys, batch.records.offsets, found.times, found.fingerprints):
                if key is not None and not (by_time and key in newest and ROW.unpack(newest[key])[2] > time):
                    newest[key] = ROW.pack(0, base + line, time, fingerprint)
            pickle.dump((batch, base), spool, pickle.HIGHEST_PROTOCOL)
            count += 1
        spool.seek(0)
        for _ in range(count):
            batch, base = pickle.load(spool)
            rows = enumerate(zip(batch.identities.keys, batch.records.offsets))
            yield (
                batch,
                base,
                {
                    index: newest[key]
                    for index, (key, line) in rows
                    if key and ROW.unpack(newest[key])[1] != base + line
                },
            )
