"""Which claims Redis may lack. The epochs alone say so, and no Redis needs to remember it.

To *shed* is to start an epoch in an empty Redis. From then on, no restore loads the claims of earlier epochs. Workers
look those up in their own index of the journal, and put back the ones that a batch needs.
"""

from collections.abc import Iterable

from firstseen.model.memory import Memory, Usage, mebibytes
from firstseen.model.stores import STORES
from firstseen.settings import Settings
from firstseen.stream.journal.formats import Entry, Shortage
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


def follows(entry: Entry, shed: int) -> bool:
    """Whether the entry was made after that shed. All committed claims of earlier epochs lie in front of such a one."""
    return entry.kind != "forget" and entry.epoch >= shed


def has_shed_claims(ledger: Ledger, epoch: int, since_ms: int) -> bool:
    """Whether, in this epoch, Redis may lack claims that were made since then."""
    if not (shed := last_shed(ledger, epoch)):
        return False
    first = next((entry for entry in ledger.entries(since_ms) if entry.rows), None)
    return first is not None and not follows(first, shed)


def can_shed(settings: Settings) -> bool:
    """A claim is only ever added. A state is replaced and a sliding claim prolonged, so no look-up stands for those."""
    return settings.mode.claims_keys and not settings.sliding


def describe_shortage(settings: Settings, shortage: Shortage, usage: Usage) -> str:
    remedy = usage.remedy(shortage.enough)
    if not shortage.waiting:
        # A shorter window would let copies through, and a Bloom filter would drop unique records.
        smaller = ", or restart all workers with --store compact" if STORES[settings.store].holds_records else ""
        return (
            f"The keys of one --window and --grace do not fit in Redis's {mebibytes(usage.limit)} "
            f"({usage.limited_by}). Workers keep shedding them and looking them up in the journal, which is slower and "
            f"loses nothing. {remedy}, which is enough for the input so far{smaller}."
        )
    cause = (
        "Shedding this pipeline's keys did not make room, so other data takes it up"
        if can_shed(settings)
        else "--sliding needs every key there"
        if settings.sliding
        else f"Mode {settings.mode} needs every entity's state there"
    )
    return f"Redis is out of memory: {usage.describe()}. {cause}. {remedy}, which is enough for all unread input."


def present_shortage(settings: Settings, ledger: Ledger, memory: Iterable[Memory], now_ms: int) -> str:
    """What a worker last found wrong with Redis's size, if that still holds. Read the marks first."""
    if not (shortage := ledger.shortage):
        return ""
    usage = Usage.of(memory, shortage.redis_memory)
    # A worker that waits says so every minute. One that sheds does so again within a claim's life, unless traffic fell.
    holds = now_ms - shortage.at < _REPEATED_MS + (0 if shortage.waiting else 2 * (settings.window + settings.grace))
    return describe_shortage(settings, shortage, usage) if holds and 0 < usage.limit < shortage.enough else ""
