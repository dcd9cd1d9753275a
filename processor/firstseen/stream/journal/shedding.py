"""Which claims Redis may lack. The epochs alone say so, and no Redis needs to remember it.

To *shed* is to start an epoch in an empty Redis. From then on, no restore loads the claims of earlier epochs. Workers
look those up in their own index of the journal, whenever a batch may need them.
"""

from collections.abc import Iterable

from firstseen.model.memory import WAIT_AT, Memory, Usage, mebibytes
from firstseen.model.stores import STORES
from firstseen.settings import Settings
from firstseen.stream.entries import Entry
from firstseen.stream.journal.formats import Shortage
from firstseen.stream.journal.ledger import Ledger

_REPEATED_MS = 120_000

FULL = "full"
FORGET_SHED = "forget-shed"
"""The epoch of a `forget` while claims are shed. It sheds too, which is how the workers' indexes learn of it."""


def last_shed(ledger: Ledger, epoch: int) -> int:
    """Rule *stay-shed*: the latest epoch up to this one that shed, or 0. No later restore or adoption undoes it."""
    epochs = ledger.epochs(0, epoch)
    for number in reversed(range(len(epochs))):
        if epochs[number].rebuilt:
            break
        if epochs[number].reason in (FULL, FORGET_SHED):
            return number
    return 0


def is_after_shed(entry: Entry, shed: int) -> bool:
    """Whether the entry was made after that shed. All committed claims of earlier epochs lie in front of such a one.

    A snapshot stands for older entries, whenever it was written.
    """
    return entry.follows_its_epoch and entry.epoch >= shed


def has_shed_claims(ledger: Ledger, epoch: int, since_ms: int) -> bool:
    """Whether, in this epoch, Redis may lack claims that were made since then."""
    if not (shed := last_shed(ledger, epoch)):
        return False
    first = next((entry for entry in ledger.entries(since_ms) if entry.values), None)
    return first is not None and not is_after_shed(first, shed)


def describe_shortage(settings: Settings, shortage: Shortage, usage: Usage) -> str:
    remedy = usage.remedy(shortage.enough)
    if not shortage.waiting:
        # A shorter window would let copies through, and a Bloom filter would drop unique records.
        may_be_compact = STORES[settings.store].holds_records and settings.mode.claims_keys and not settings.sliding
        smaller = ", or roll out --store compact" if may_be_compact else ""
        return (
            f"The keys of one --window and --grace do not fit in Redis's {mebibytes(usage.limit)} "
            f"({usage.limited_by}). Workers keep shedding them and looking them up in the journal, which is slower and "
            f"loses nothing. {remedy}, which is enough for the input so far{smaller}."
        )
    return (
        f"Redis is out of memory: {usage.describe()}. Shedding this pipeline's keys did not make room, so other data "
        f"takes it up. {remedy}, or remove that data. Workers go on once less than {WAIT_AT:.0%} is in use."
    )


def present_shortage(settings: Settings, ledger: Ledger, memory: Iterable[Memory], now_ms: int) -> str:
    """What a worker last found wrong with Redis's size, if that still holds. Read the marks first."""
    if not (shortage := ledger.shortage):
        return ""
    usage = Usage.of(memory, shortage.redis_memory)
    # A worker that waits says so every minute. One that sheds does so again within a claim's life, unless traffic fell.
    holds = now_ms - shortage.at < _REPEATED_MS + (0 if shortage.waiting else 2 * (settings.window + settings.grace))
    return describe_shortage(settings, shortage, usage) if holds and 0 < usage.limit < shortage.enough else ""
