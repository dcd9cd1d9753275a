"""The promise of --keep: of the copies that reach one partition within the hold, the best is published."""

import math
from bisect import bisect_right
from operator import attrgetter

from firstseen.settings import format_duration
from firstseen.stream.admin.verify.audit import DROPPED, Audit
from firstseen.stream.admin.verify.copying import LOG_SHIFT


def judge_best(audit: Audit) -> None:
    """A better copy that came after the hold, or through another partition, breaks no promise. It is counted in a
    note, from which to tune --hold. This needs the table `published`."""
    settings, hold_ms = audit.settings, audit.settings.hold or 0
    audit.rows("CREATE INDEX IF NOT EXISTS input_keys ON inputs (key, log, id)")
    in_window = "p.key = i.key AND p.time > i.time - ?1 AND p.time < i.time + ?1"
    near = f"FROM published p JOIN inputs kept ON kept.id = p.input_id WHERE {in_window}"
    as_good = "kept.rank >= i.rank"
    if settings.keep == "last":
        as_good = "(kept.rank, kept.arrival, kept.id) > (i.rank, i.arrival, i.id)"
    # Its own timestamp, since a partition's latest one stands still behind a record that is dated in the future.
    first_copy = """SELECT f.timestamp FROM inputs f
        WHERE f.key = i.key AND f.log = i.log AND f.time > kept.time - ?1 AND f.time < kept.time + ?1
        ORDER BY f.id LIMIT 1"""
    # A record of another window ends the contest of the copies before it.
    interloper = """SELECT 1 FROM inputs f WHERE f.key = i.key AND f.log = i.log AND abs(f.time - kept.time) >= ?1
        AND f.id > min(i.id, kept.id) AND f.id < max(i.id, kept.id)"""
    query = f"""SELECT id, log, key, (SELECT min(kept.id) {near} AND kept.log = i.log),
            (SELECT count(*) = 1 FROM published p WHERE {in_window})
                AND (SELECT min(i.arrival - ({first_copy}) <= ?2 AND NOT EXISTS ({interloper})) {near})
        FROM inputs i WHERE key IS NOT NULL AND {DROPPED}
            AND EXISTS (SELECT 1 {near}) AND NOT EXISTS (SELECT 1 {near} AND {as_good})"""
    missed = elsewhere = example = 0
    for source, log, key, kept, in_time in audit.rows(query, audit.history.widest_ms, hold_ms):
        certain = audit.history.always_held and source > audit.outcomes_gone_to[log] and not audit.is_indistinct(key)
        certain = certain and kept and not _may_lack_first_copy(audit, log, min(kept, source))
        if in_time and certain and _came_together(audit, log, kept, source):
            why = f"a better copy than the published {audit.place('inputs', kept)}, and it came within the hold"
            audit.find("lost", source, None, why)
        else:
            missed, elsewhere, example = missed + 1, elsewhere + (kept is None), example or source
    if missed:
        audit.report.notes.append(
            f"{missed:,} dropped copies were better than the published one, such as {audit.place('inputs', example)}. "
            f"{elsewhere:,} of them came through another partition. The others missed the hold of "
            f"{format_duration(hold_ms)}, or a stop cut it short."
        )


def _may_lack_first_copy(audit: Audit, log: int, copy: int) -> bool:
    """Whether Kafka has removed records from just before this copy. The hold may have begun with one of them."""
    if audit.inputs[log].gone_until == -math.inf:
        return False
    offset, arrival = audit.rows("SELECT offset, arrival FROM inputs WHERE id = ?", copy).fetchone()
    query = "SELECT id, offset FROM inputs WHERE id > ? AND id < ? AND arrival < ? ORDER BY id DESC LIMIT 1"
    # The first copy that is left may be a hold before this one, and a removed one a hold before that.
    earlier = audit.rows(query, log << LOG_SHIFT, copy, arrival - 2 * (audit.settings.hold or 0)).fetchone()
    earlier_id, earlier_offset = earlier or (log << LOG_SHIFT, -1)
    return bool(offset - earlier_offset > copy - earlier_id)


def _came_together(audit: Audit, log: int, *records: int) -> bool:
    """Timestamps cannot show that a copy was sent again much later. The times of the two records' commits do."""
    if audit.history.commits is None:
        return True
    commits = audit.history.commits.get((audit.logs[log].topic.id, audit.logs[log].partition), [])
    offsets = sorted(audit.one("SELECT offset FROM inputs WHERE id = ?", record) for record in records)
    first, second = (bisect_right(commits, offset, key=attrgetter("offset")) for offset in offsets)
    if not first or second == len(commits):
        return False
    after_first = commits[first].at
    return (
        commits[second].at - after_first <= (audit.settings.hold or 0) and commits[second - 1].caught_up <= after_first
    )
