"""Checking a pipeline's output against its input. No code that gives a worker its verdicts is used here.

In mode `first`, a record is lost if it is not published, and no record with its key and content was published less
than a window away. A conflict is not lost if it was set aside or tagged. A record is repeated if it is published less
than a window from another with its key. In mode `changes`, each record is held against its entity's last kept one.

In both modes:

- A tombstone or a record with no key is lost if it is missing, except a repeated Debezium delete's tombstone. Any
  input record that is published twice is repeated.
- A copy that comes out again behind a barrier is not repeated, and one that was dropped for an original from before
  its Kafka key's tombstone is lost.
- Under `--preset debezium` and on compacted topics, a Kafka key's last input record is lost if the output ends with
  an older one.
- A record is altered if its Kafka key, value, headers or timestamp differ from the input's, if it comes after a later
  record of its input partition, or if no input record is like it. So nothing else may write to the output.
- A record in the `--dead-letters` topic is accounted for.
- A tagged record or a token must stand for a true duplicate. With `--on-duplicate tag` or `token`, a duplicate that
  is missing after its partition's first tag or token is lost. The order of tokens is not checked.

It judges from the pipeline's start up to what it has committed. It allows for a warm-up, for output that was there
before the start, for a window or an output that was changed, and for the longer reach of the store `bloom`. Where the
key or the mode has changed, it reads the topics once for each era of settings.

Under `--sliding`, a dropped record is lost unless a chain of copies leads to a published one, and the second published
record of a chain is repeated. Under `--keep`, a better copy is lost if it reached the partition within the hold.

Where order matters, the partitions are merged by arrival. A record is taken to have arrived at the latest timestamp
that its partition has had so far.

What cannot be judged is counted under `unjudged`, by these names:

- `unread`: Input that the pipeline has not committed yet.
- `skipped`: Input that the group's offset was moved past. The last 16 skips of each partition are remembered.
- `input_removed`, `output_removed`: Records whose counterpart retention or compaction may have removed.
- `original_removed`, `original_unread`: Dropped records whose original may be removed, uncommitted or skipped.
- `conflict_removed`: Conflicts that retention may have removed from where they were set aside.
- `barrier_removed`: Copies on a changelog that may have come out again for a record that retention has removed, that
  a rebuild could not place, or that went to another partition of the output.
- `replay_unfinished`: Kafka keys whose input ends in a copy of an older record than their output does, as in
  mid-replay.
- `late`: Copies that seem to have reached Kafka a window or more after their original.
- `order_unknown`: Under `--sliding`, copies whose chain crosses partitions with late records, or with gaps of
  nearly a window.
- `forgotten`: Copies of a key that `forget` or `purge` let through. Once the journal is trimmed past that, they count
  as repeated.
- `indistinct`: Identical records, where the output merges partitions or replaces timestamps, and it matters which was
  kept.

Kafka does not say what it has removed. After retention, `verify` assumes that the removed records were no newer than
the first ten that remain, plus `--grace`. A compacted output hides losses, and a compacted input hides alterations.
"""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.admin.eras import Era
from firstseen.stream.admin.verify.audit import Audit
from firstseen.stream.admin.verify.changelogs import list_tombstones
from firstseen.stream.admin.verify.changes import judge_changes
from firstseen.stream.admin.verify.copying import copy_topics, open_tables
from firstseen.stream.admin.verify.first import judge_first
from firstseen.stream.admin.verify.history import History, read_history
from firstseen.stream.admin.verify.matching import match
from firstseen.stream.admin.verify.report import DOUBTS, KINDS, Report
from firstseen.stream.ports import Cluster

__all__ = ["DOUBTS", "KINDS", "Report", "verify"]


def verify(
    settings: Settings,
    cluster: Cluster,
    listed: int = 20,
    advance: Callable[[int], None] = lambda records: None,
    now_ms: int | None = None,
) -> Report:
    """Judge all that the pipeline has committed by now. The report lists up to `listed` findings of each kind."""
    history = read_history(settings, Identity(settings), cluster, now_ms or int(time.time() * 1000))
    report = Report(settings.pipeline, listed, notes=history.notes)
    try:
        for era in history.eras:
            # The totals and the doubts are those of the present era, which looks at every record.
            own = replace(report, unjudged=Counter(), notes=[]) if era.epoch else report
            if era_settings := era.settings(settings):
                _judge(era_settings, cluster, history, era, own, advance)
            else:
                report.notes.append("The records that were judged by a Python key function are left out.")
    except sqlite3.OperationalError as error:
        raise FirstseenError(
            f"Cannot write the temporary file ({error}). It needs about 400 bytes for each input record: "
            "set TMPDIR to a folder with that much room."
        ) from None
    return report


def _judge(
    settings: Settings, cluster: Cluster, history: History, era: Era, report: Report, advance: Callable[[int], None]
) -> None:
    identity = Identity(settings, fingerprints=settings.can_conflict)
    with closing(open_tables()) as tables:
        logs, set_aside = copy_topics(settings, identity, cluster, history, tables, advance)
        audit = Audit(settings, history, logs, tables, report, era)
        match(audit)
        list_tombstones(audit)
        if settings.mode.compares_readings:
            judge_changes(audit, identity.unchanged)
        else:
            judge_first(audit, set_aside)
        audit.conclude()
