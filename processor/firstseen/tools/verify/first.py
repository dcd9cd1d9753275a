"""The promise of mode `first`: every dropped record has a published one near it, and no two published ones are near."""

import math

from firstseen.settings import format_duration
from firstseen.tools.verify.trial import DROPPED, Trial


def judge_first(trial: Trial) -> None:
    # An output record that has no origin left speaks for itself.
    trial.tables.executescript("""
        CREATE TABLE published (key, time, arrival, id, origin, stamp, PRIMARY KEY (key, time, arrival, id))
            WITHOUT ROWID;
        INSERT INTO published
            SELECT i.key, i.time, i.arrival, o.id, origin, i.stamp FROM outputs o JOIN inputs i ON i.id = origin
                WHERE form = 'kept' AND i.key IS NOT NULL
            UNION ALL
            SELECT key, time, stamp, id, NULL, stamp FROM outputs
                WHERE form = 'kept' AND origin IS NULL AND key IS NOT NULL
            ORDER BY 1, 2;
    """)
    _report_repeats(trial)
    _report_losses(trial)


def _report_repeats(trial: Trial) -> None:
    earlier = (None, 0, 0, 0, 0, 0)
    for row in trial.rows("SELECT key, time, arrival, id, origin, stamp FROM published ORDER BY 1, 2, 3, 4"):
        key, time, arrival, sink, source, stamp = row
        if key == earlier[0] and time - earlier[1] < trial.history.narrowest_ms:
            if excuse := trial.excuse(key, max(abs(arrival - earlier[2]), abs(stamp - earlier[5]))):
                trial.doubt(excuse)
            else:
                apart, other = format_duration(time - earlier[1]), trial.place("outputs", earlier[3])
                trial.find("repeated", source, sink, f"has the key of {other}, {apart} apart")
        earlier = row


def _report_losses(trial: Trial) -> None:
    query = f"""SELECT id, log, key, time, stamp, fate,
            EXISTS (SELECT 1 FROM published p WHERE p.key = i.key AND p.time > i.time - ?1 AND p.time < i.time + ?1)
        FROM inputs i WHERE key IS NOT NULL AND {DROPPED}"""
    absent = _Absent(trial)
    for source, log, key, time, stamp, fate, covered in trial.rows(query, trial.history.widest_ms):
        if covered or (trial.history.warmed_up and absent.near("before", key, time)):
            trial.check_dropped(source, log, fate)
        elif fate is None and source <= trial.input_shadows[log]:
            trial.doubt("output_removed")
        elif absent.near("removed", key, time) or stamp < absent.edge + trial.history.widest_ms:
            trial.doubt("original_removed")
        elif absent.near("unread", key, time) or absent.near("skipped", key, time):
            trial.doubt("original_unread")
        elif trial.is_indistinct(key):
            trial.doubt("indistinct")
        else:
            how = "marked as a duplicate" if fate else "not in the output"
            trial.find("lost", source, None, f"{how}, and no record with its key within a window was published")


class _Absent:
    """The records that may have held a claim although they are not in the output."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        trial.tables.create_function("shadow", 1, trial.input_shadows.__getitem__)
        trial.tables.executescript("""
            CREATE TABLE absent (why, key, time, PRIMARY KEY (why, key, time)) WITHOUT ROWID;
            INSERT OR IGNORE INTO absent SELECT iif(scope = 'decided', 'removed', scope), key, time FROM inputs
                WHERE key IS NOT NULL AND fate IS NULL AND (scope != 'decided' OR id <= shadow(log));
        """)
        # An original that is left in the output vouches for its copies, unless its key cannot be worked out there.
        merged = len({log.topic.name for log in trial.inputs.values()}) > 1 and "record:topic" in trial.settings.key
        restamped = any(log.role == "output" and log.limits.stamps_arrival for log in trial.logs)
        output_edge = math.inf if trial.history.warmed_up or merged or restamped else trial.output_edge
        self.edge = min(trial.input_edge, output_edge)
        """Records with timestamps up to this one may be gone without a trace."""

    def near(self, why: str, key: bytes, time: int) -> bool:
        # One that was removed may itself be a copy, a window from an original that left no trace.
        reach = self._trial.history.widest_ms * (2 if why == "removed" else 1)
        query = "SELECT 1 FROM absent WHERE why = ? AND key = ? AND time > ? AND time < ?"
        return bool(self._trial.one(query, why, key, time - reach, time + reach))
