"""Forgetting keys beside running workers. The journal is told first, so that no restore brings a key back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from firstseen.errors import FirstseenError, Unavailable
from firstseen.model.stores import STORES
from firstseen.stream.admin.keys import find
from firstseen.stream.admin.pipeline import StoredPipeline, require_no_older_workers
from firstseen.stream.entries import Forget
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.journal.shedding import FORGET_SHED, has_shed_claims
from firstseen.stream.ports import Status
from firstseen.stream.redis.scanning import pages
from firstseen.stream.signals import Redo, Superseded

_KEYS_AT_ONCE = 10_000  # keeps the moment between an entry and its deletion short
_RESTORE_PATIENCE_S = 60
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Forgetting:
    was_live: list[bool]
    """For each key, as they were given."""

    restores: bool
    """Whether the workers restore Redis before they go on."""


def require_deletion(pipeline: StoredPipeline) -> None:
    if not STORES[pipeline.settings.store].forgets:
        raise FirstseenError(
            "--store bloom shares its bits among keys, so it cannot forget one. Wait two windows, or roll out "
            "--store compact, which keeps its state."
        )


def forget(pipeline: StoredPipeline, typed: Sequence[Sequence[str]]) -> Forgetting:
    """Forget keys, each given as its parts or as one text. If any is malformed, none is forgotten."""
    require_deletion(pipeline)
    keys_of_each = [pipeline.keys_for(parts) for parts in typed]
    keys = {key for keys in keys_of_each for key in keys}
    found = find(pipeline, keys)
    # The journal does not know of a claim in flight, so only Redis can say that there is nothing to do.
    restores = bool(found.claims or found.from_journal) and forget_keys(pipeline, sorted(keys))
    return Forgetting([any(key in found.claims for key in keys) for keys in keys_of_each], restores)


def forget_keys(pipeline: StoredPipeline, keys: Sequence[bytes]) -> bool:
    """Forget logical keys, and return whether that takes a restore."""
    require_no_older_workers(pipeline)
    done = failures = 0
    while done < len(keys):
        status, newest = _outside_restore(pipeline)
        if not pipeline.ledger.epochs(newest, newest)[0].has_settings_of(pipeline.epoch):
            raise Superseded("The pipeline's settings have just changed. Run this again.")
        some = list(keys[done : done + _KEYS_AT_ONCE])
        # Rule *forget-shed*: a worker would put a shed claim back, and it reads the journal only after a shed.
        shed = has_shed_claims(pipeline.ledger, newest, needed_since(pipeline.settings, pipeline.horizon()))
        in_place = not pipeline.mode.writes_after_commit and status.epoch == newest and status.ready and not shed
        # A server that hides its identity could lose the deletion, and no worker would know.
        if in_place and status.identified and _delete(pipeline, newest, status.now, some):
            done += len(some)
        elif pipeline.ledger.newest_epoch() == newest and _supersede(pipeline, newest, status.now, keys[done:], shed):
            return True
        elif (failures := failures + 1) == _MOST_ROUNDS:
            raise Unavailable(
                f"Redis keeps being restored, so only {done:,} of {len(keys):,} keys are sure to be forgotten. "
                "See the workers' logs, and run this again."
            )
    return False


def _outside_restore(pipeline: StoredPipeline) -> tuple[Status, int]:
    """Redis's status and the newest epoch. Waiting for a restore that is under way spares the workers another."""
    deadline = time.monotonic() + _RESTORE_PATIENCE_S
    while True:
        status, newest = pipeline.store.status(), pipeline.ledger.newest_epoch()
        if status.epoch != newest or status.ready or not status.restorer_alive or time.monotonic() > deadline:
            return status, newest
        time.sleep(0.2)


def _delete(pipeline: StoredPipeline, epoch: int, now: int, keys: list[bytes]) -> bool:
    """Forget keys within the epoch that the workers trust. False if that may not have been enough."""
    store = pipeline.store
    try:
        with store.forgetting(epoch, pipeline.ledger.journal_end()):
            pipeline.ledger.append_entry(Forget(epoch=epoch, at=now, keys=keys))
            # The entry voids the claims of its own millisecond, so a key must not become free to claim before the next.
            time.sleep(0.001)
            if pipeline.store.status().now <= now:
                return False  # its clock was set back
            for page in pages(keys):
                store.delete(epoch, page)
    except (Redo, Unavailable):
        return False
    # A restore that began before the entry was written may have loaded the keys elsewhere.
    return pipeline.ledger.newest_epoch() == epoch


def _supersede(pipeline: StoredPipeline, newest: int, now: int, keys: Sequence[bytes], shed: bool) -> bool:
    """Forget keys through Kafka alone, by an epoch that nobody works in. False if a worker took its number first.

    No later transaction can commit in the old epoch, whichever Redis holds it, and the entry outranks all its claims
    whatever the clocks say. The workers go on in the epoch after, whose restore reads the entry.
    """
    ledger = pipeline.ledger
    last = ledger.epochs(newest, newest)[0]
    ledger.append_entry(Forget(epoch=newest + 1, at=now, keys=list(keys)))
    reason = FORGET_SHED if shed else "forget"
    epoch = msgspec.structs.replace(last, reason=reason, at=now, creation=None, rebuilt=None, takeover=None)
    return ledger.append_epoch(epoch) == newest + 1
