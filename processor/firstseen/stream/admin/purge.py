"""Forgetting by patterns, in one pass however many there are."""

import heapq
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from firstseen.identity import describe_key
from firstseen.stream.admin.forget import forget_keys, require_deletion
from firstseen.stream.admin.keys import find, patterns_for
from firstseen.stream.admin.patterns import Patterns
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.raw import unlink
from firstseen.stream.redis.scanning import scan

_SAMPLE = 20


@dataclass(frozen=True)
class Purge:
    matched: int
    sample: list[str]
    removed: bool

    spared: int = 0
    """By raw names: how many more matched, and are left alone because a pipeline relies on them."""

    restores: bool = False
    from_journal: str = ""
    digests: bool = False


def purge(pipeline: StoredPipeline, globs: Sequence[str], regexes: Sequence[str], *, really: bool) -> Purge:
    """Find the pipeline's keys that match any pattern and, if `really`, forget them."""
    require_deletion(pipeline)
    found = find(pipeline, patterns_for(pipeline, globs, regexes))
    restores = really and forget_keys(pipeline, list(found.claims))
    sample = list(map(describe_key, heapq.nsmallest(_SAMPLE, found.claims)))
    return Purge(len(found.claims), sample, really, 0, restores, found.from_journal, found.digests)


def purge_raw(url: str, globs: Sequence[str], regexes: Sequence[str], *, really: bool) -> Purge:
    """Find any keys whose names match and, if `really`, remove them. Needs no Kafka."""
    patterns = Patterns(globs, regexes)
    with closing(Link(url)) as link:
        names = {name for page in scan(link, None, patterns.names) for name in page}
        spared = unlink(link, list(names), really=really)
    names -= spared
    sample = [name.decode(errors="backslashreplace") for name in heapq.nsmallest(_SAMPLE, names)]
    return Purge(len(names), sample, really, len(spared))
