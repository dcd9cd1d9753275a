"""The promise of mode `first`: every dropped record has a published one near it, and no two published ones are near.

A record whose content is not that published one's must have been set aside, unless the settings say to drop it.
"""

import math

from firstseen.settings import format_duration
from firstseen.stream.admin.verify.audit import DROPPED, Audit
from firstseen.stream.admin.verify.best import judge_best
from firstseen.stream.admin.verify.changelogs import LAST_TOMBSTONE, Changelogs
from firstseen.stream.admin.verify.conflicts import SetAside
from firstseen.stream.admin.verify.sliding import Chains, report_broken_silences


def judge_first(audit: Audit, set_aside: SetAside) -> None:
    # An output record that has no input record left speaks for itself.
    audit.tables.executescript("""
        CREATE TABLE published (
            key, time, arrival, id, input_id, timestamp, fingerprint, PRIMARY KEY (key, time, arrival, id)
        ) WITHOUT ROWID;
        INSERT INTO published
            SELECT i.key, i.time, i.arrival, o.id, input_id, i.timestamp, i.fingerprint
                FROM outputs o JOIN inputs i ON i.id = input_id WHERE form = 'kept' AND i.key IS NOT NULL
            UNION ALL
            SELECT key, time, timestamp, id, NULL, timestamp, fingerprint FROM outputs
                WHERE form = 'kept' AND input_id IS NULL AND key IS NOT NULL
            ORDER BY 1, 2;
    """)
    changelogs = Changelogs(audit)
    _report_repeats(audit, changelogs)
    if audit.history.always_slid:
        report_broken_silences(audit, changelogs)
    _report_losses(audit, set_aside, changelogs)
    if audit.settings.hold:
        judge_best(audit)


def _report_repeats(audit: Audit, changelogs: Changelogs) -> None:
    earlier = (None, 0, 0, 0, 0, 0)
    # A copy that comes out behind a barrier opens no window. If `earlier` may be one, this is its original's time.
    original_time = math.inf
    query = """SELECT key, time, arrival, id, input_id, timestamp FROM published
        WHERE key IN (SELECT key FROM published GROUP BY key HAVING count(*) > 1) AND id NOT IN republished
        ORDER BY 1, 2, 3, 4"""
    for row in audit.rows(query):
        key, time, arrival, sink, source, timestamp = row
        window_began, original_time = original_time, math.inf
        if key == earlier[0] and time - earlier[1] < audit.history.narrowest_ms:
            if excuse := audit.excuse(key, max(abs(arrival - earlier[2]), abs(timestamp - earlier[5]))):
                audit.doubt(excuse)
            elif changelogs.may_lack_barriers(sink) or changelogs.may_lack_barriers(earlier[3]):
                audit.doubt("barrier_removed")
                original_time = min(window_began, earlier[1])
            elif (
                time - window_began >= audit.history.narrowest_ms
                or changelogs.was_rebuilt_without_place(key, sink)
                or any(map(changelogs.has_barriers_elsewhere, (source, earlier[4])))
            ):
                audit.doubt("barrier_removed")
            elif audit.era.ends is None or audit.is_of_era(earlier[4]):  # a later era's key may tell the two apart
                apart, other = format_duration(time - earlier[1]), audit.place("outputs", earlier[3])
                audit.find("repeated", source, sink, f"has the key of {other}, {apart} apart")
        earlier = row


def _report_losses(audit: Audit, set_aside: SetAside, changelogs: Changelogs) -> None:
    near = "SELECT 1 FROM published p WHERE p.key = i.key AND p.time > i.time - ?1 AND p.time < i.time + ?1"
    query = f"""SELECT id, log, offset, body, key, time, timestamp, outcome, row, {LAST_TOMBSTONE},
            EXISTS ({near}), EXISTS ({near} AND p.fingerprint = i.fingerprint)
        FROM inputs i WHERE key IS NOT NULL AND {DROPPED}"""
    absent = _Absent(audit)
    settings, chains = audit.settings, Chains(audit) if audit.history.ever_slid else None
    for row in audit.rows(query, audit.history.widest_ms):
        source, log, offset, body, key, time, timestamp, outcome, kafka_key, tombstone, has_original, is_copy = row
        place = audit.inputs[log].topic, audit.inputs[log].partition, offset
        times, gone_until = (time, time), absent.gone_until
        if chains and not has_original:
            chain = chains.around(key, time)
            times, timestamp, has_original = (chain.first, chain.last), chain.timestamp, chain.has_original
            gone_until = max(gone_until, audit.input_gone_until)  # only the input has a chain's links
        if has_original and (settings.copies_differ or audit.history.copies_differed):
            is_copy = is_copy or settings.copies_differ or not set_aside.holds(*place, body)
        is_conflict = has_original and not is_copy
        # One that an earlier key set aside may have no original now, and waits there for `recover`.
        awaits_recovery = audit.history.rekeyed and not has_original and set_aside.holds(*place, body)
        if awaits_recovery or (is_conflict and (not settings.conflicts_topic or set_aside.holds(*place, body))):
            audit.report.conflicts += 1
            audit.check_dropped(source, log, outcome)
        elif is_copy or (audit.history.warmed_up and absent.near("before", key, *times)):
            if not changelogs.check_dropped(source, log, kafka_key, key, tombstone):
                audit.check_dropped(source, log, outcome)
        elif is_conflict and set_aside.may_have_expired(*place):
            audit.doubt("conflict_removed")
        elif outcome is None and source <= audit.outcomes_gone_to[log]:
            audit.doubt("output_removed")
        elif absent.near("removed", key, *times) or timestamp < gone_until + audit.history.widest_ms:
            audit.doubt("original_removed")
        elif absent.near("unread", key, *times) or absent.near("skipped", key, *times):
            audit.doubt("original_unread")
        elif audit.is_indistinct(key):
            audit.doubt("indistinct")
        elif is_conflict:
            why = f"has a published record's key but other content, and is not in {settings.conflicts_topic}"
            audit.find("lost", source, None, why)
        else:
            how = "marked as a duplicate" if outcome else "not in the output"
            reach = "that a chain of copies leads to" if chains else "within a window"
            audit.find("lost", source, None, f"{how}, and no record with its key {reach} was published")


class _Absent:
    """The records that may have held a claim although they are not in the output.

    A dead letter is among them, since it may have claimed before the output came to refuse it.
    """

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        audit.tables.create_function("gone_to", 1, audit.outcomes_gone_to.__getitem__)
        audit.tables.executescript("""
            CREATE TABLE absent (why, key, time, PRIMARY KEY (why, key, time)) WITHOUT ROWID;
            INSERT OR IGNORE INTO absent SELECT 'unread', key, time FROM inputs
                WHERE key IS NOT NULL AND outcome = 'dead-letter';
            INSERT OR IGNORE INTO absent SELECT iif(scope = 'decided', 'removed', scope), key, time FROM inputs
                WHERE key IS NOT NULL AND outcome IS NULL AND (scope != 'decided' OR id <= gone_to(log));
        """)
        # An original that is left in the output vouches for its copies, unless its key cannot be worked out there.
        merged = len({log.topic.name for log in audit.inputs.values()}) > 1 and "record:topic" in audit.settings.key
        append_time = any(log.role == "output" and log.limits.log_append_time for log in audit.logs)
        output_gone_until = math.inf if audit.history.warmed_up or merged or append_time else audit.output_gone_until
        self.gone_until = min(audit.input_gone_until, output_gone_until)
        """Records with timestamps up to this one may be gone without a trace."""

    def near(self, why: str, key: bytes, first: int, last: int) -> bool:
        # One that was removed may itself be a copy, a window from an original that left no trace.
        reach = self._audit.history.widest_ms * (2 if why == "removed" else 1)
        query = "SELECT 1 FROM absent WHERE why = ? AND key = ? AND time > ? AND time < ?"
        return bool(self._audit.one(query, why, key, first - reach, last + reach))
