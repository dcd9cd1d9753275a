"""The promise of --sliding: a chain of copies leads to a published record, and only a silence lets another out."""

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


def report_broken_silences(audit: Audit, changelogs: Changelogs) -> None:
    """Report the records that were published right after a dropped copy in their partition."""
    query = f"""SELECT id, log, key, apart, arrived_apart, earlier FROM (
            SELECT id, log, row, key, outcome, lag(id) OVER w AS earlier, lag(outcome) OVER w AS earlier_outcome,
                abs(time - lag(time) OVER w) AS apart,
                max(arrival - lag(arrival) OVER w, abs(timestamp - lag(timestamp) OVER w)) AS arrived_apart
            FROM inputs WHERE key IS NOT NULL AND scope = 'decided' AND outcome IS NOT 'dead-letter'
            WINDOW w AS (PARTITION BY key, log ORDER BY id)) i
        WHERE outcome = 'kept' AND earlier_outcome IS NOT 'kept' AND apart < ? AND {LAST_TOMBSTONE} IS NULL"""
    for source, log, key, apart, arrived_apart, earlier in audit.rows(query, audit.history.narrowest_ms):
        if changelogs.has_input(log) or earlier <= audit.input_shadows[log]:
            continue  # a barrier may have let it out, and the plain rule has been checked
        if excuse := audit.excuse(key, arrived_apart):
            audit.doubt(excuse)
        else:
            why = f"came {format_duration(apart)} after its copy {audit.place('inputs', earlier)}, which is no silence"
            audit.find("repeated", source, None, why)
