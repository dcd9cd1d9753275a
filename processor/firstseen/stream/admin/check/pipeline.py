"""The check that `run` would accept these settings, for a new pipeline or for the one of this name."""

from firstseen.identity import Identity
from firstseen.model.memory import Memory
from firstseen.settings import Settings
from firstseen.stream.admin.check.findings import Result
from firstseen.stream.journal.agreement import redis_change
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.shedding import present_shortage
from firstseen.stream.modes.store import namespace_of, open_store
from firstseen.stream.ports import Cluster
from firstseen.stream.redis.link import Link
from firstseen.stream.setup.change import SettingsChange
from firstseen.stream.setup.creation import check_intact
from firstseen.stream.setup.obstacles import obstacle_to_creating


def found_shortage(settings: Settings, cluster: Cluster, memory: list[Memory], now_ms: int) -> Result | None:
    """What this pipeline's workers have found wrong with Redis's size, if it would hold under these settings too."""
    ledger = Ledger(cluster, settings.pipeline)
    if ledger.names.epochs not in Catalog.fetch(settings, cluster).internal or ledger.newest_epoch() < 0:
        return None
    ledger.read_marks()
    if not ledger.shortage:
        return None
    ledger.shortage.redis_memory = settings.redis_memory
    said = present_shortage(settings, ledger, memory, now_ms)
    return ("failed" if ledger.shortage.waiting else "warning", said) if said else None


def check_pipeline(settings: Settings, identity: Identity, cluster: Cluster, link: Link | None) -> Result:
    name, ledger = settings.pipeline, Ledger(cluster, settings.pipeline)
    catalog = Catalog.fetch(settings, cluster)
    newest = ledger.newest_epoch() if ledger.names.epochs in catalog.internal else -1
    if newest < 0:
        obstacle = obstacle_to_creating(settings, identity, cluster, catalog)
        return ("failed", obstacle) if obstacle else ("ok", f"{name} is new.")

    check_intact(ledger, catalog.internal)
    ledger.read_marks()
    change, members = SettingsChange(settings, identity, cluster, ledger), cluster.members()
    changes = change.agreement.changes_from(change.before)
    if changes and (obstacle := change.obstacle()):
        return "failed", obstacle
    if link:
        status = open_store(settings, identity, namespace_of(settings, catalog), link).status()
        changes += redis_change(change.before, newest, status)
        if members and not changes and status.loss == "missing" and status.server != change.before.server:
            return "failed", (
                f"The workers of {name} last restored {change.before.server}, and {status.server} does not hold their "
                "state. Give every worker the same --redis, and mind that `localhost` differs by machine."
            )
    if changes:
        how = f"stand by until its {members} worker(s) have stopped, and then " if members else ""
        rebuild = " It would first rebuild the window, with the output paused." if change.needs_rebuild else ""
        return "warning", f"A run would {how}take {name} over with {'; '.join(changes)}.{rebuild}"
    if not members:
        return "ok", f"{name} is stopped, and has these settings."
    return "ok", f"{name} runs with these settings, on {members} worker(s)."
