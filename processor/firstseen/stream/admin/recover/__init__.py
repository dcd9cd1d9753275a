"""Judging a pipeline's conflicts and dead letters again, and publishing those that the output lacks."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from firstseen.errors import FirstseenError, SettingsError
from firstseen.stream.admin.pipeline import StoredPipeline, require_no_older_workers
from firstseen.stream.admin.recover.aside import Outcome, Spool, read_set_aside, set_aside_topics
from firstseen.stream.admin.recover.judging import judge
from firstseen.stream.admin.recover.publishing import Publishing
from firstseen.stream.journal.ledger import idle
from firstseen.stream.journal.pauses import RECOVERING, pausing


@dataclass(frozen=True)
class Listed:
    place: str
    outcome: Outcome
    detail: str


@dataclass
class Recovery:
    pipeline: str
    topics: list[str]
    done: bool
    counts: Counter[str] = field(default_factory=Counter)
    records: list[Listed] = field(default_factory=list)
    """The first few of each outcome."""


def recover(
    pipeline: StoredPipeline,
    *,
    really: bool,
    include_old: bool = False,
    listed: int = 10,
    advance: Callable[[int], None] = lambda records: None,
) -> Recovery:
    """This works as a worker would, in an epoch of its own. So it may be killed at any time and run again."""
    if reason := pipeline.cannot_identify:
        raise SettingsError(f"`recover` cannot judge this pipeline's records, because {reason}.")
    if really:
        require_no_older_workers(pipeline)
    if pipeline.awaits_upgrade:
        raise FirstseenError("Release 0.1.0 last ran this pipeline. Start it with this release first, or rekey it.")
    topics = set_aside_topics(pipeline)
    result = Recovery(pipeline.settings.pipeline, [topic.name for topic in topics], really)
    with ExitStack() as stack:
        pause = stack.enter_context(pausing(pipeline.ledger, time, RECOVERING)) if really else None
        if pause:
            pipeline = replace(pipeline, cluster=pause.kept_by_reads_of(pipeline.cluster))
        publishing = stack.enter_context(closing(Publishing(pipeline)))
        if pause:
            publishing.begin(pause)
        # This waits for every transaction that began before the pause, so the output that is read next is final.
        pipeline.ledger.read_marks(pause.keep if pause else idle)
        spool = Spool(stack.enter_context(tempfile.TemporaryFile()))
        aside = read_set_aside(pipeline, topics, spool, publishing.refusals, advance)
        judge(pipeline, aside, include_old, advance)
        if pause:
            publishing.publish([each for each in aside if each.outcome == "published"], spool, pause.keep)
    for each in aside:
        assert each.outcome
        result.counts[each.outcome] += 1
        if result.counts[each.outcome] <= listed:
            result.records.append(Listed(each.place, each.outcome, each.detail))
    return result
