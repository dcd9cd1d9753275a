"""What barriers mean for a verdict: which copies had to come out again, and whether the table ends as it should.

`row` in the tables stands for a table row, which is a Kafka key in one partition. A barrier is a published record that
undoes what the earlier ones of its table row did. This shares no code with the rules that it checks.
"""

import math
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from firstseen.model.stores import STORES
from firstseen.stream.admin.verify.audit import DROPPED, Audit
from firstseen.stream.admin.verify.copying import LOG_SHIFT
from firstseen.stream.admin.verify.runs import Runs


class _Published(NamedTuple):
    log: int
    row: int | None
    """None for a change that may touch every table row."""

    id: int
    input_id: int | None
    input_log: int | None
    key: bytes | None
    time: int
    tombstone: bool
    follows_its_delete: bool
    old: bool
    """Whether it may be a change that was sent again after its window, or after it was a dead letter."""

    recurs: bool


def _changelog_inputs(audit: Audit) -> set[int]:
    settings, compacted = audit.settings, {log.topic.name for log in audit.logs if log.limits.compacted}
    with_changes = audit.rows("SELECT DISTINCT log FROM inputs WHERE operation NOT NULL") if settings.preset else ()
    return {log for (log,) in with_changes} | {
        number
        for number, log in audit.inputs.items()
        if settings.preset == "debezium" or compacted & {log.topic.name, settings.output_for(log.topic.name)}
    }


def list_tombstones(audit: Audit) -> None:
    """Make a table of the input's tombstones that were barriers for certain."""
    undoes = "body = -1 AND key IS NULL"
    if audit.settings.mode.compares_readings:  # on a changelog, any record that passed unjudged replaces the reading
        undoes = f"(body = -1 OR (key IS NULL AND log IN ({', '.join(map(str, _changelog_inputs(audit)))})))"
    audit.rows("CREATE TABLE tombstones (log, row, id, PRIMARY KEY (log, row, id)) WITHOUT ROWID")
    audit.rows(
        f"""INSERT INTO tombstones SELECT log, row, id FROM inputs WHERE row IS NOT NULL AND {undoes}
            AND (outcome = 'kept' OR scope = 'before')"""
    )


LAST_TOMBSTONE = "(SELECT max(t.id) FROM tombstones t WHERE t.log = i.log AND t.row = i.row AND t.id < i.id)"


class Changelogs:
    """Mode `first`. It needs the tables `published` and `tombstones`."""

    def __init__(self, audit: Audit) -> None:
        self._audit, settings = audit, audit.settings
        self._inputs = _changelog_inputs(audit)
        self._outputs = {sink for sink, sources in audit.feeders.items() if self._inputs.intersection(sources)}
        self._with_deletes = {log for (log,) in audit.rows("SELECT DISTINCT log FROM outputs WHERE body = -1")}
        more_dead_letters = """SELECT (SELECT count(*) FROM outputs WHERE form = 'dead-letter')
            > (SELECT count(*) FROM inputs WHERE outcome = 'dead-letter')"""
        self._lacks_dead_letters = bool(settings.preset and audit.one(more_dead_letters))
        self._runs = Runs(audit) if settings.preset and self._inputs else None
        audit.rows("CREATE TABLE republished (id INTEGER PRIMARY KEY)")
        if self._inputs or self._with_deletes or audit.one("SELECT 1 FROM tombstones"):
            audit.rows("CREATE INDEX input_keys ON inputs (key, log, id)")
            audit.rows("CREATE INDEX input_rows ON inputs (log, row, id)")
            self._list_republished()
        if settings.preset == "debezium":
            self._doubt_tombstones_of_removed_deletes()

    def _list_republished(self) -> None:
        audit, window = self._audit, self._audit.history.narrowest_ms
        logs = ", ".join(map(str, self._outputs | self._with_deletes))
        query = f"""SELECT o.log, o.row, o.id, i.id, i.log, coalesce(i.key, o.key), coalesce(i.time, o.time),
                o.body = -1, i.key IS NOT NULL AND (SELECT outcome FROM inputs WHERE id = i.id - 1) = 'kept',
                o.made <= iif(i.timestamp < i.arrival, ?2, coalesce(i.arrival, o.timestamp)) - ?1
                    OR i.made <= iif(i.timestamp < i.arrival, ?2, i.arrival) - ?1
                    OR i.made <= (SELECT max(made) FROM inputs
                        WHERE (outcome = 'dead-letter' OR scope = 'skipped') AND operation NOT NULL),
                EXISTS (SELECT 1 FROM published p WHERE p.key = coalesce(i.key, o.key) AND p.id != o.id
                    AND (p.id < o.id OR (SELECT log FROM outputs WHERE id = p.id) != o.log))
                    OR EXISTS (SELECT 1 FROM inputs b WHERE b.key = i.key AND b.scope = 'before')
            FROM outputs o LEFT JOIN inputs i ON i.id = input_id
            WHERE form = 'kept' AND (o.row IS NOT NULL OR (?3 AND o.body != -1)) AND o.log IN ({logs})
            ORDER BY o.log, o.row, o.id"""
        records = map(_Published._make, audit.rows(query, window, audit.history.now_ms, bool(self._runs)))
        audit.rows("CREATE TABLE barriers (id PRIMARY KEY, row)")  # by input record
        audit.rows("CREATE TABLE unexplained (id, input_id)")
        for (log, _), row in groupby(records, attrgetter("log", "row")):
            latest: dict[int | None, _Published] = {}  # the last barrier of each input partition, and under None of any
            for record in row:
                if record.tombstone and not (record.follows_its_delete and not record.recurs):
                    again = is_barrier = True
                else:
                    barriers = filter(None, map(latest.get, {record.input_log, None}))
                    again = record.recurs and any(self._is_behind(record, barrier) for barrier in barriers)
                    is_barrier = again or (log in self._outputs and (record.recurs or record.old or not record.key))
                if again:
                    audit.rows("INSERT INTO republished VALUES (?)", record.id)
                elif record.recurs and record.input_id and self._runs:
                    audit.rows("INSERT INTO unexplained VALUES (?, ?)", record.id, record.input_id)
                if is_barrier:
                    latest[record.input_log] = latest[None] = record
                if is_barrier and record.input_id and self._runs:
                    audit.rows("INSERT INTO barriers VALUES (?, ?)", record.input_id, record.row)
        audit.rows("CREATE INDEX barrier_rows ON barriers (row, id)")
        for sink, source in audit.rows("SELECT * FROM unexplained"):
            if self._runs and (self._runs.may_be_new(source) or self._is_behind_barrier_for_any_row(source)):
                audit.rows("INSERT INTO republished VALUES (?)", sink)

    def _is_behind_barrier_for_any_row(self, source: int) -> bool:
        """Only the input shows this, since the output may have a change with no Kafka key in another partition."""
        audit = self._audit
        query = """SELECT log, row, (SELECT max(id) FROM inputs e WHERE e.key = i.key AND e.log = i.log AND e.id < i.id
                AND e.outcome = 'kept') FROM inputs i WHERE id = ?"""
        log, row, original = audit.rows(query, source).fetchone()
        if original is None or not STORES[audit.settings.store].knows_originals:
            original = log << LOG_SHIFT
        between = "SELECT 1 FROM barriers WHERE id > ? AND id < ?"
        return bool(audit.one(between if row is None else f"{between} AND row IS NULL", original, source))

    def _doubt_tombstones_of_removed_deletes(self) -> None:
        """A tombstone has its key from the delete in front of it. With that gone, its copies cannot be recognised."""
        audit = self._audit
        logs = ", ".join(str(number) for number, log in audit.inputs.items() if log.gone_until > -math.inf)
        query = f"""UPDATE inputs AS i SET outcome = 'unjudged' WHERE body = -1 AND log IN ({logs}) AND {DROPPED}
            AND iif(key IS NULL, row IS NOT NULL AND offset - 1 IS NOT (SELECT offset FROM inputs WHERE id = i.id - 1),
                NOT EXISTS (SELECT 1 FROM published p WHERE p.key = i.key))"""
        for _ in range(audit.rows(query).rowcount):
            audit.doubt("original_removed")

    def _is_behind(self, record: _Published, barrier: _Published) -> bool:
        """Whether a record with this one's key was published before the barrier, or through another partition."""
        audit, window = self._audit, self._audit.history.widest_ms
        if not STORES[audit.settings.store].knows_originals:
            return True
        # If the barrier is this very change, nothing has changed the row since. But then it may have had a claim of its
        # own, and been no barrier, while this record met a claim from another partition.
        is_same = barrier.key == record.key and abs(barrier.time - record.time) < audit.history.narrowest_ms
        query = """SELECT 1 FROM published p LEFT JOIN inputs i ON i.id = p.input_id
            WHERE p.key = ?1 AND p.time > ?2 - ?3 AND p.time < ?2 + ?3 AND p.id != ?4
                AND (p.id < ?5 OR i.log IS NOT ?6)"""
        if is_same:
            return bool(
                audit.one(f"{query} AND i.log != ?6", record.key, record.time, window, record.id, 0, record.input_log)
            )
        # Of identical records in two partitions, the output may not show which one was published.
        twins = """SELECT 1 FROM published p JOIN outputs o USING (id) JOIN contents USING (envelope, body)
            WHERE p.key = ?1 AND p.time > ?2 - ?3 AND p.time < ?2 + ?3 AND spread AND NOT sure"""
        return bool(
            audit.one(query, record.key, record.time, window, record.id, barrier.id, record.input_log)
            or audit.one("SELECT 1 FROM inputs WHERE key = ? AND scope = 'before'", record.key)
            or audit.one(twins, record.key, record.time, window)
        )

    def has_input(self, log: int) -> bool:
        return log in self._inputs

    def may_lack_barriers(self, sink: int) -> bool:
        """Whether this output record's partition has barriers, and Kafka has removed what would show some of them."""
        audit = self._audit
        query = "SELECT log, coalesce(row, operation), input_id FROM outputs WHERE id = ?"
        log, row, source = audit.rows(query, sink).fetchone()
        # Compaction removes a row's records oldest first, so it leaves no original without its barrier.
        cut = audit.logs[log].gone_until > -math.inf and not audit.logs[log].limits.compacted
        # Only the input shows which changes were old, or no newer than a dead letter.
        cut |= log in self._outputs and (source is None or self._lacks_dead_letters)
        return cut and row is not None and log in self._outputs | self._with_deletes

    def has_barriers_elsewhere(self, source: int | None) -> bool:
        """A Kafka key moves when a topic grows or the output changes, and leaves its barriers in the old partition."""
        query = f"SELECT log, row, {LAST_TOMBSTONE} FROM inputs i WHERE id = ?"
        return any(
            (tombstone or log in self._inputs) and (log, row) in self._moved_rows
            for log, row, tombstone in self._audit.rows(query, source).fetchall()
        )

    @cached_property
    def _moved_rows(self) -> set[tuple[int, int | None]]:
        query = """SELECT i.log, i.row FROM outputs o JOIN inputs i ON i.id = input_id
            GROUP BY 1, 2 HAVING min(o.log) < max(o.log)"""
        return set(self._audit.rows(query))

    def was_rebuilt_without_place(self, key: bytes, sink: int) -> bool:
        """Whether a rebuild may have left this key with a claim that names no place, and so lies before any barrier."""
        audit, query = self._audit, "SELECT 1 FROM published WHERE key = ? AND input_id IS NULL"
        if not (audit.history.rekeyed and sink >> LOG_SHIFT in self._outputs):
            return False
        return not STORES[audit.settings.store].knows_originals or bool(audit.one(query, key))

    def check_dropped(self, source: int, log: int, row: int | None, key: bytes, tombstone: int | None) -> bool:
        """Report a true copy that its row needed all the same, and say whether it was one."""
        audit = self._audit
        if self._runs and source > audit.outcomes_gone_to[log] and (why := self._runs.why_needed(source)):
            return self._lost(source, key, why)
        if row is None or (tombstone is None and log not in self._inputs):
            return False
        if tombstone is not None and tombstone > audit.outcomes_gone_to[log]:
            query = """SELECT 1 FROM inputs WHERE key = ? AND log = ? AND id > ? AND id < ?
                AND (outcome = 'kept' OR scope != 'decided')"""
            # The copy that was published for it may come after it: under --hold, or where a claim reaches further.
            looks_ahead = audit.settings.hold or STORES[audit.settings.store].approximate
            if not audit.one(query, key, log, tombstone, math.inf if looks_ahead else source):
                if self._has_twins(key, log, tombstone, source):
                    audit.doubt("indistinct")
                    return True
                if self._may_lack_context(log, tombstone):
                    audit.doubt("original_removed")
                    return True
                if self._may_have_lapsed(tombstone, source):
                    audit.doubt("late")
                    return True
                why = f"dropped as a copy of a record from before its tombstone at {audit.place('inputs', tombstone)}"
                return self._lost(source, key, why)
        return log in self._inputs and self._check_end_of_row(source, log, row, key)

    def _may_lack_context(self, log: int, tombstone: int) -> bool:
        """Whether Kafka may have removed the delete that made this tombstone a part of a change, or a held copy."""
        settings, source = self._audit.settings, self._audit.inputs[log]
        has_deletes = settings.preset == "debezium"
        if source.limits.compacted:
            return has_deletes or bool(settings.hold)
        return has_deletes and source.gone_until > -math.inf and tombstone == (log << LOG_SHIFT) + 1

    def _may_have_lapsed(self, barrier: int, source: int) -> bool:
        """A barrier is sure to last only for a window, and copies in another partition may keep a claim for longer."""
        history = self._audit.history
        query = """SELECT 1 FROM inputs i, inputs b WHERE i.id = ? AND b.id = ?
            AND (i.arrival - b.arrival >= ? OR i.timestamp < i.arrival)
            AND EXISTS (SELECT 1 FROM inputs other WHERE other.key = i.key AND other.log != i.log)"""
        return not history.young and bool(self._audit.one(query, source, barrier, history.narrowest_ms))

    def _has_twins(self, key: bytes, log: int, tombstone: int, source: int) -> bool:
        """Whether a record since the tombstone may be published, and its output taken for an identical one's."""
        query = """SELECT 1 FROM inputs i JOIN contents USING (envelope, body)
            WHERE i.key = ?1 AND i.log = ?2 AND id > ?3 AND id <= ?4 AND (spread OR (copies > 1 AND id < ?4))"""
        return bool(self._audit.one(query, key, log, tombstone, source))

    def _check_end_of_row(self, source: int, log: int, row: int, key: bytes) -> bool:
        audit, of_row = self._audit, "SELECT id, key FROM inputs INDEXED BY input_rows WHERE log = ? AND row = ?"
        if audit.one(f"{of_row} AND id > ? AND scope = 'decided'", log, row, source):
            return False
        last = audit.rows(f"{of_row} AND outcome = 'kept' ORDER BY id DESC LIMIT 1", log, row).fetchone()
        if last is None or last[1] == key or source <= audit.outcomes_gone_to[log]:
            return False
        first = "SELECT min(id) FROM inputs WHERE key = ? AND log = ?"
        if (audit.one(first, last[1], log) or last[0]) > audit.one(first, key, log):
            audit.doubt("replay_unfinished")  # it is the input that ends with the older change
            return False
        if self._may_have_lapsed(last[0], source):
            audit.doubt("late")
            return False
        why = f"its Kafka key's last record, but the output ends with the older {audit.place('inputs', last[0])}"
        return self._lost(source, key, why)

    def _lost(self, source: int, key: bytes, why: str) -> bool:
        if self._audit.is_indistinct(key):
            self._audit.doubt("indistinct")
        else:
            self._audit.find("lost", source, None, why)
        return True
