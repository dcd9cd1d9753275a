"""The promise of --sliding: a chain of copies leads to a published record, and only a silence lets another out."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from firstseen.settings import format_duration
from firstseen.stream.admin.verify.audit import Audit
from firstseen.stream.admin.verify.changelogs import LAST_TOMBSTONE, Changelogs


class Chain(NamedTuple):
    """The times of a key's records that are each under a window from the next."""

    first: int
    last: int
    timestamp: int
    """The earliest Kafka timestamp among them."""

    has_original: bool


class Chains:
    """It needs the table `published`."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        audit.rows("CREATE TABLE chains (key, first, last, timestamp, PRIMARY KEY (key, first)) WITHOUT ROWID")
        audit.rows(
            """INSERT INTO chains SELECT key, min(time), max(time), min(timestamp) FROM (
                SELECT *, sum(after_silence) OVER (PARTITION BY key ORDER BY time) AS number FROM (
                    SELECT key, time, timestamp,
                        coalesce(time - lag(time) OVER (PARTITION BY key ORDER BY time) >= ?, 1) AS after_silence
                    FROM inputs WHERE key IS NOT NULL AND outcome IS NOT 'dead-letter'))
            GROUP BY key, number""",
            audit.history.widest_ms,
        )

    def around(self, key: bytes, time: int) -> Chain:
        query = """SELECT first, last, timestamp,
                EXISTS (SELECT 1 FROM published p WHERE p.key = ?1 AND p.time > first - ?3 AND p.time < last + ?3)
            FROM chains WHERE key = ?1 AND first <= ?2 ORDER BY first DESC LIMIT 1"""
        return Chain._make(self._audit.rows(query, key, time, self._audit.history.widest_ms).fetchone())


class _Copy(NamedTuple):
    key: bytes
    id: int
    log: int
    time: int
    timestamp: int
    arrival: int
    published: bool
    may_follow_barrier: bool


def report_broken_silences(audit: Audit, changelogs: Changelogs) -> None:
    """Report each record that was published although its key had not been silent, in any partition, since the last."""
    query = f"""SELECT key, id, log, time, timestamp, arrival, outcome IS 'kept', {LAST_TOMBSTONE} IS NOT NULL
        FROM inputs i WHERE scope = 'decided' AND outcome IS NOT 'dead-letter'
            AND key IN (SELECT key FROM published GROUP BY key HAVING count(*) > 1)
        ORDER BY key, arrival, id"""
    for _, copies in groupby(map(_Copy._make, audit.rows(query)), attrgetter("key")):
        for copy, link, order_is_known in _published_again(copies, audit.history.narrowest_ms):
            if copy.may_follow_barrier or changelogs.has_input(copy.log) or link.id <= audit.outcomes_gone_to[link.log]:
                continue  # a barrier may have let it out, and the plain rule has been checked
            arrived_apart = max(copy.arrival - link.arrival, abs(copy.timestamp - link.timestamp))
            if excuse := audit.excuse(copy.key, arrived_apart) or ("" if order_is_known else "order_unknown"):
                audit.doubt(excuse)
            else:
                apart, place = format_duration(abs(copy.time - link.time)), audit.place("inputs", link.id)
                audit.find("repeated", copy.id, None, f"came {apart} after its copy {place}, which is no silence")


def _published_again(copies: Iterator[_Copy], window_ms: int) -> Iterator[tuple[_Copy, _Copy, bool]]:
    """Follow one key's copies as they arrived. Yield each published one whose chain already had a published record,
    the copy that links it to the chain, and whether a worker must have met the chain first.

    Two published records within one window are left to the plain rule.
    """
    latest = next(copies)
    published = latest if latest.published and not latest.may_follow_barrier else None
    spans_partitions = unsure = False
    sure_gap_ms = window_ms - max(window_ms // 10, 1000)  # workers keep in step only to within the rest
    for copy in copies:
        if copy.time - latest.time >= window_ms:
            published, spans_partitions, unsure = None, False, False
        elif latest.time - copy.time >= window_ms:
            continue
        else:
            spans_partitions |= copy.log != latest.log
            unsure |= latest.timestamp < latest.arrival or copy.time - latest.time > sure_gap_ms
        if copy.published:
            if published and abs(copy.time - published.time) >= window_ms:
                yield copy, latest, not (spans_partitions and unsure)
            published = None if copy.may_follow_barrier else copy  # which then holds no claim of its own
        latest = max(copy, latest, key=attrgetter("time"))
