"""Checking a pipeline's output against its input. No code that gives a worker its verdicts is used here."""

import sqlite3
from collections.abc import Callable
from contextlib import closing

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.ports import Cluster
from firstseen.settings import Settings
from firstseen.tools.verify.audit import Audit
from firstseen.tools.verify.changelogs import list_tombstones
from firstseen.tools.verify.changes import judge_changes
from firstseen.tools.verify.copying import copy_topics, open_tables
from firstseen.tools.verify.first import judge_first
from firstseen.tools.verify.history import read_history
from firstseen.tools.verify.matching import match
from firstseen.tools.verify.report import DOUBTS, KINDS, Report

__all__ = ["DOUBTS", "KINDS", "Report", "verify"]


def verify(
    settings: Settings, cluster: Cluster, listed: int = 20, advance: Callable[[int], None] = lambda records: None
) -> Report:
    """Judge all that the pipeline has committed by now. The report lists up to `listed` findings of each kind."""
    identity = Identity(settings, fingerprints=settings.can_conflict)
    history = read_history(settings, identity, cluster)
    report = Report(settings.pipeline, listed, notes=history.notes)
    try:
        with closing(open_tables()) as tables:
            logs, set_aside = copy_topics(settings, identity, cluster, history, tables, advance)
            audit = Audit(settings, history, logs, tables, report)
            match(audit)
            list_tombstones(audit)
            if settings.mode.compares_readings:
                judge_changes(audit, identity.unchanged)
            else:
                judge_first(audit, set_aside)
            audit.conclude()
    except sqlite3.OperationalError as error:
        raise FirstseenError(
            f"Cannot write the temporary file ({error}). It needs about 400 bytes for each input record: "
            "set TMPDIR to a folder with that much room."
        ) from None
    return report
