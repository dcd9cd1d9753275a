"""The promise of mode `first`: every dropped record has a published one near it, and no two published ones are near."""

import math

from firstseen.settings import format_duration
from firstseen.tools.verify.audit import DROPPED, Audit


def judge_first(audit: Audit) -> None:
    # An output record that has no input record left speaks for itself.
    audit.tables.executescript("""
        CREATE TABLE published (key, time, arrival, id, input_id, timestamp, PRIMARY KEY (key, time, arrival, id))
            WITHOUT ROWID;
        INSERT INTO published
            SELECT i.key, i.time, i.arrival, o.id, input_id, i.timestamp FROM outputs o JOIN inputs i ON i.id = input_id
                WHERE form = 'kept' AND i.key IS NOT NULL
            UNION ALL
            SELECT key, time, timestamp, id, NULL, timestamp FROM outputs
                WHERE form = 'kept' AND input_id IS NULL AND key IS NOT NULL
            ORDER BY 1, 2;
    """)
    _report_repeats(audit)
    _report_losses(audit)


def _report_repeats(audit: Audit) -> None:
    earlier = (None, 0, 0, 0, 0, 0)
    for row in audit.rows("SELECT key, time, arrival, id, input_id, timestamp FROM published ORDER BY 1, 2, 3, 4"):
        key, time, arrival, sink, source, timestamp = row
        if key == earlier[0] and time - earlier[1] < audit.history.narrowest_ms:
            if excuse := audit.excuse(key, max(abs(arrival - earlier[2]), abs(timestamp - earlier[5]))):
                audit.doubt(excuse)
            else:
                apart, other = format_duration(time - earlier[1]), audit.place("outputs", earlier[3])
                audit.find("repeated", source, sink, f"has the key of {other}, {apart} apart")
        earlier = row


def _report_losses(audit: Audit) -> None:
    query = f"""SELECT id, log, key, time, timestamp, fate,
            EXISTS (SELECT 1 FROM published p WHERE p.key = i.key AND p.time > i.time - ?1 AND p.time < i.time + ?1)
        FROM inputs i WHERE key IS NOT NULL AND {DROPPED}"""
    absent = _Absent(audit)
    for source, log, key, time, timestamp, fate, covered in audit.rows(query, audit.history.widest_ms):
        if covered or (audit.history.warmed_up and absent.near("before", key, time)):
            audit.check_dropped(source, log, fate)
        elif fate is None and source <= audit.input_shadows[log]:
            audit.doubt("output_removed")
        elif absent.near("removed", key, time) or timestamp < absent.edge + audit.history.widest_ms:
            audit.doubt("original_removed")
        elif absent.near("unread", key, time) or absent.near("skipped", key, time):
            audit.doubt("original_unread")
        elif audit.is_indistinct(key):
            audit.doubt("indistinct")
        else:
            how = "marked as a duplicate" if fate else "not in the output"
            audit.find("lost", source, None, f"{how}, and no record with its key within a window was published")


class _Absent:
    """The records that may have held a claim although they are not in the output."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        audit.tables.create_function("shadow", 1, audit.input_shadows.__getitem__)
        audit.tables.executescript("""
            CREATE TABLE absent (why, key, time, PRIMARY KEY (why, key, time)) WITHOUT ROWID;
            INSERT OR IGNORE INTO absent SELECT iif(scope = 'decided', 'removed', scope), key, time FROM inputs
                WHERE key IS NOT NULL AND fate IS NULL AND (scope != 'decided' OR id <= shadow(log));
        """)
        # An original that is left in the output vouches for its copies, unless its key cannot be worked out there.
        merged = len({log.topic.name for log in audit.inputs.values()}) > 1 and "record:topic" in audit.settings.key
        restamped = any(log.role == "output" and log.limits.log_append_time for log in audit.logs)
        output_edge = math.inf if audit.history.warmed_up or merged or restamped else audit.output_edge
        self.edge = min(audit.input_edge, output_edge)
        """Records with timestamps up to this one may be gone without a trace."""

    def near(self, why: str, key: bytes, time: int) -> bool:
        # One that was removed may itself be a copy, a window from an original that left no trace.
        reach = self._audit.history.widest_ms * (2 if why == "removed" else 1)
        query = "SELECT 1 FROM absent WHERE why = ? AND key = ? AND time > ? AND time < ?"
        return bool(self._audit.one(query, why, key, time - reach, time + reach))
