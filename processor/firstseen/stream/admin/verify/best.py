"""How well --keep has chosen. A miss breaks no promise, so it is a note, from which to tune --hold."""

from firstseen.settings import format_duration
from firstseen.stream.admin.verify.audit import DROPPED, Audit


def note_better_copies(audit: Audit) -> None:
    """It needs the table `published`."""
    settings = audit.settings
    near = """SELECT 1 FROM published p JOIN inputs kept ON kept.id = p.input_id
        WHERE p.key = i.key AND p.time > i.time - ?1 AND p.time < i.time + ?1"""
    as_good = "kept.rank >= i.rank"
    if settings.keep == "last":
        as_good = "(kept.rank, kept.timestamp, kept.id) > (i.rank, i.timestamp, i.id)"
    query = f"""SELECT count(*), total(NOT EXISTS ({near} AND kept.log = i.log)), min(id) FROM inputs i
        WHERE key IS NOT NULL AND {DROPPED} AND EXISTS ({near}) AND NOT EXISTS ({near} AND {as_good})"""
    count, elsewhere, first = audit.rows(query, audit.history.widest_ms).fetchone()
    if count:
        audit.report.notes.append(
            f"{count:,} dropped copies were better than the published one, such as {audit.place('inputs', first)}. "
            f"{int(elsewhere):,} of them came through another partition. The others missed the hold of "
            f"{format_duration(settings.hold or 0)}, or a stop cut it short."
        )
