"""What Debezium's log positions and truncates mean for a verdict.

A run is a partition's unbroken stretch of one connector's changes with one log position. Within a run, what looks like
a copy may be the same change made again. A truncate has no Kafka key, and empties every table row of its partition.
"""

from firstseen.model.stores import STORES
from firstseen.stream.admin.verify.audit import Audit

_LONG_RUN = 100
"""Past so many changes of one run, the promise lets a doubtful copy come out."""


class Runs:
    """It needs the indexes `input_keys` and `input_rows`. Each method takes the id of an input record with a key."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        audit.rows("CREATE INDEX truncates ON inputs (log, id) WHERE operation = 't'")
        self._has_truncates = bool(audit.one("SELECT 1 FROM inputs WHERE operation = 't'"))

    def may_be_new(self, source: int) -> bool:
        """Whether a published record may be a change of its own, although an earlier one has its key."""
        query = """SELECT in_run > ?2 OR (row IS NULL AND operation != 't'
                AND (NOT ?3 OR EXISTS (SELECT 1 FROM inputs other WHERE other.key = i.key AND other.log != i.log)))
            FROM inputs i WHERE id = ?1"""
        knows_originals = STORES[self._audit.settings.store].knows_originals
        return bool(self._audit.one(query, source, _LONG_RUN, knows_originals) or self._made_again_after(source))

    def why_needed(self, source: int) -> str:
        """Why the table is wrong without a record that was dropped as a copy. Empty if nothing shows that."""
        return self._undone_in_its_run(source) or (self._lost_to_a_truncate(source) if self._has_truncates else "")

    def _made_again_after(self, source: int) -> int | None:
        """The last record of its run with its key, if its table row has changed since, or may have a twin."""
        audit = self._audit
        query = """SELECT log, row, run, operation,
                (SELECT max(id) FROM inputs e WHERE e.key = i.key AND e.log = i.log AND e.id < i.id AND e.run = i.run)
            FROM inputs i WHERE id = ?"""
        log, row, run, operation, earlier = audit.rows(query, source).fetchone()
        if earlier is None or (row is None and operation != "t"):
            return earlier and int(earlier)
        between = "SELECT 1 FROM inputs WHERE log = ? AND id > ? AND id < ? AND run = ?"
        place = (log, earlier, source, run)
        if row is None:
            changed = audit.one(between, *place)
        else:
            changed = any(audit.one(f"{between} AND row IS ?", *place, each) for each in (row, None))
        return int(earlier) if changed else None

    def _undone_in_its_run(self, source: int) -> str:
        """A run that sends X, Y, X, Y may be a replay, and ends right either way. One that ends at X does not."""
        audit = self._audit
        if (earlier := self._made_again_after(source)) is None:
            return ""
        query = """SELECT (SELECT scope FROM inputs WHERE id = ?2) = 'decided' AND (row IS NULL OR (
                NOT EXISTS (SELECT 1 FROM inputs l WHERE (l.log, l.row, l.run) = (i.log, i.row, i.run) AND l.id > i.id)
                AND key IS NOT (SELECT key FROM inputs k WHERE (k.log, k.row) = (i.log, i.row) AND k.id < i.id
                    AND k.outcome = 'kept' ORDER BY k.id DESC LIMIT 1)))
            FROM inputs i WHERE id = ?1"""
        if not audit.one(query, source, earlier):
            return ""
        return f"dropped as a copy of {audit.place('inputs', earlier)}, but it may be the same change made again"

    def _lost_to_a_truncate(self, source: int) -> str:
        audit = self._audit
        log, key, operation = audit.rows("SELECT log, key, operation FROM inputs WHERE id = ?", source).fetchone()
        truncates = "SELECT id, key FROM inputs INDEXED BY truncates WHERE operation = 't' AND log = ?"
        kept = audit.rows(
            f"{truncates} AND id < ? AND outcome = 'kept' ORDER BY id DESC LIMIT 1", log, source
        ).fetchone()
        if kept is None or audit.one(f"{truncates} AND id > ? AND scope = 'decided'", log, source):
            return ""
        first = "SELECT min(id) FROM inputs WHERE key = ? AND log = ?"
        truncate, truncate_key = kept
        if operation == "t":  # Rows that it removed the first time have come out again since.
            query = """SELECT id FROM inputs i WHERE id > ?1 AND id < ?2 AND outcome = 'kept' AND operation != 'd'
                AND iif(key IS NULL, row IS NULL, EXISTS (SELECT 1 FROM inputs e WHERE e.key = i.key AND e.id < ?1))"""
            left = key == truncate_key and audit.one(query, truncate, source)
            return f"a truncate that was dropped, so {audit.place('inputs', left)} stays in the table" if left else ""
        since = "SELECT 1 FROM inputs WHERE key = ? AND log = ? AND id > ? AND outcome = 'kept'"
        came_between = (audit.one(first, truncate_key, log) or truncate) < audit.one(first, key, log) < truncate
        if operation not in ("c", "u", "r") or not came_between or audit.one(since, key, log, truncate):
            return ""
        return f"dropped as a copy, though the repeated truncate at {audit.place('inputs', truncate)} had removed it"
