"""The check that `run` would accept these settings, for a new pipeline or for the one of this name."""

from firstseen.identity import Identity
from firstseen.protocol.agreement import Agreement
from firstseen.protocol.catalog import Catalog
from firstseen.protocol.ledger import Ledger
from firstseen.protocol.ports import Cluster
from firstseen.protocol.setup import check_intact, obstacle_to_creating
from firstseen.settings import Settings
from firstseen.stores.choice import namespace_of, open_store
from firstseen.stores.link import Link
from firstseen.tools.check.findings import Result


def check_pipeline(settings: Settings, identity: Identity, cluster: Cluster, link: Link | None) -> Result:
    name, ledger = settings.pipeline, Ledger(cluster, settings.pipeline)
    catalog = Catalog.fetch(settings, cluster)
    newest = ledger.newest_epoch() if ledger.names.epochs in catalog.internal else -1
    if newest < 0:
        obstacle = obstacle_to_creating(settings, cluster, catalog)
        return ("failed", obstacle) if obstacle else ("ok", f"{name} is new.")

    check_intact(ledger, catalog)
    agreement, epoch = Agreement.of(settings, identity.meaning), ledger.epochs(newest, newest)[0]
    agreement.check_meaning(epoch)
    members = cluster.members()
    if not members:
        if changes := agreement.shape_changes(epoch):
            return "warning", f"{name} is stopped, and a run would change its settings ({changes}), keeping its state."
        return "ok", f"{name} is stopped, and has these settings."
    agreement.check(epoch)
    if link:
        status = open_store(settings, identity, namespace_of(settings, catalog), link).status()
        if status.loss == "missing" and status.server != epoch.server:
            return "failed", (
                f"The workers of {name} last restored {epoch.server}, and {status.server} does not hold their state. "
                "Give every worker the same --redis."
            )
    return "ok", f"{name} runs with these settings, on {members} worker(s)."
