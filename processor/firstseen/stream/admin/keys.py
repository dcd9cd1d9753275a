"""Finding a pipeline's live keys: in Redis where it holds them readably and can be trusted, or else in the journal."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from firstseen.errors import SettingsError
from firstseen.identity import describe_key
from firstseen.identity.keys import DIGEST
from firstseen.model.claims import Claim
from firstseen.model.stores import STORES
from firstseen.stream.admin.patterns import Patterns
from firstseen.stream.admin.pipeline import Kept, StoredPipeline
from firstseen.stream.journal.histories import latest_time, standing
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.journal.shedding import has_shed_claims
from firstseen.stream.stores.inspection import Inspection


@dataclass
class Found:
    claims: dict[bytes, bytes] = field(default_factory=dict)
    """A claim of each live key."""

    latest: dict[bytes, int] = field(default_factory=dict)
    """From the journal, the time of each one's record or, under --sliding, of its latest copy."""

    from_journal: str = ""
    """Why the journal was read in place of Redis. Empty if it was not."""

    digests: bool = False
    """Whether keys were met that are stored as digests, whose text no pattern can see."""


@dataclass(frozen=True)
class Listing:
    keys: list[tuple[str, Kept]]
    more: bool
    from_journal: str
    digests: bool


def patterns_for(pipeline: StoredPipeline, globs: Sequence[str], regexes: Sequence[str] = ()) -> Patterns:
    patterns = Patterns(globs, regexes, fold_case=pipeline.settings.fold_case)
    if pipeline.settings.hash_keys and (regexes or not all(glob == "*" or glob.startswith("#") for glob in globs)):
        raise SettingsError(
            "With --hash-keys only digests are stored, so no pattern can see a key's text. "
            "Name whole keys to `explain` or `forget`, or match the digests, as in '*' or '#3f*'."
        )
    return patterns


def list_keys(pipeline: StoredPipeline, glob: str, limit: int | None) -> Listing:
    """Return matching keys with their latest kept records. Past the limit, which ones is a matter of chance."""
    found = find(pipeline, patterns_for(pipeline, [glob]), enough=limit and limit + 1, latest=True)
    keys = sorted(found.claims)[:limit]
    listed = [
        (describe_key(key), pipeline.describe(Claim.of(found.claims[key]), found.latest.get(key))) for key in keys
    ]
    return Listing(listed, len(found.claims) > len(keys), found.from_journal, found.digests)


def find(
    pipeline: StoredPipeline, wanted: Patterns | Collection[bytes], *, enough: int | None = None, latest: bool = False
) -> Found:
    """Find the live keys that match patterns, in one pass, or those among given keys."""
    found = Found()

    def select(keys: list[bytes]) -> list[bytes]:
        if not isinstance(wanted, Patterns):
            return [key for key in keys if key in wanted]
        found.digests = found.digests or DIGEST in b"".join(keys)
        return wanted.keys(keys)

    pipeline.ledger.read_marks()
    epoch, found.from_journal = _readable_epoch(pipeline)
    if not found.from_journal:
        inspection, unread = Inspection(pipeline.store, epoch), []
        for page in inspection.scan(select) if isinstance(wanted, Patterns) else [list(wanted)]:
            unread += page
            if enough and len(found.claims) + len(unread) >= enough:
                found.claims |= inspection.claims(unread)
                unread = []
                if len(found.claims) >= enough:
                    break
        found.claims |= inspection.claims(unread)
        for key, claim in inspection.later_claims() if latest else ():
            if key in found.claims and claim.time > Claim.of(found.claims[key]).time:
                found.claims[key] = claim.packed
        if _readable_epoch(pipeline) == (epoch, ""):
            return found
        found.claims, found.from_journal = {}, "Redis lost its state while it was being read"

    since = needed_since(pipeline.settings, pipeline.horizon())
    for key, events in pipeline.histories(lambda entry: select(entry.keys), since).items():
        if live := standing(events):
            found.claims[key] = max(live, key=lambda event: event.claim.time).value
            found.latest[key] = latest_time(events, found.claims[key])
    return found


def _readable_epoch(pipeline: StoredPipeline) -> tuple[int, str]:
    """The newest epoch, and why its keys cannot be read from Redis, if so."""
    if not STORES[pipeline.settings.store].lists_keys:
        return -1, f"--store {pipeline.settings.store} holds no readable keys"
    if pipeline.mode.why_unlisted:
        return -1, pipeline.mode.why_unlisted
    status, newest = pipeline.store.status(), pipeline.ledger.newest_epoch()
    if not status.identified:
        return newest, "Redis hides its identity, so it may have lost writes"
    if status.epoch != newest or not status.ready:
        return newest, "Redis is yet to be restored"
    if has_shed_claims(pipeline.ledger, newest, needed_since(pipeline.settings, pipeline.horizon())):
        return newest, "keys were shed from Redis to keep it below its memory limit"
    if pipeline.mode.writes_after_commit and any(
        source in status.progress and status.progress[source].offset < mark.offset
        for source, mark in pipeline.ledger.marks.items()
    ):
        return newest, "Redis is yet to be given the latest states"
    return newest, ""
