"""What it takes to move a pipeline from the settings in force to other ones, and whether those would work."""

from functools import cached_property

from firstseen.identity import Identity
from firstseen.identity.code_digest import code_digest
from firstseen.migrations.key_versions import is_upgrade
from firstseen.settings import Settings
from firstseen.stream.journal.agreement import COMPARED, TOPICS, Agreement
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.generations import same_settings
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.history import PipelineHistory
from firstseen.stream.setup.obstacles import obstacle_in_sample, obstacle_to_keys
from firstseen.stream.setup.rebuild import RebuiltWindow
from firstseen.stream.setup.sampling import newest_records

_RECORDS_TO_FIND_A_KEY = 20_000


def agreement_of(settings: Settings, identity: Identity) -> Agreement:
    function = identity.key_function
    return Agreement.of(settings, identity.key_settings, code_digest(function) if function else "")


class SettingsChange:
    """From the newest epoch's settings to these. It goes by the marks as last read, and writes nothing."""

    def __init__(self, settings: Settings, identity: Identity, cluster: Cluster, ledger: Ledger) -> None:
        self._settings, self._identity, self._cluster = settings, identity, cluster
        self.agreement, self.before = agreement_of(settings, identity), ledger.current()
        self.catalog = Catalog.fetch(settings, cluster)
        topics = {name: self.before.shared_settings.get(name) for name in TOPICS}
        earlier = settings.model_copy(update=topics | {"input": tuple(topics["input"] or ())})
        self.history = PipelineHistory(earlier, cluster, ledger, Catalog.fetch(earlier, cluster))

    @property
    def needs_rebuild(self) -> bool:
        return self.agreement.needs_rebuild(self.before) or self._oldest_unread < self.history.horizon()

    @property
    def keeps_keys(self) -> bool:
        """Whether the journal's claims still name the keys of their records, but for those that an upgrade changes."""
        old, new = self.before.key_settings, self.agreement.key_settings
        shared = self.agreement.changed_shared(self.before)
        return (same_settings(old, new) or is_upgrade(old, new)) and shared.isdisjoint({"key_function", "sliding"})

    def rebuilt_window(self, now_ms: int) -> RebuiltWindow:
        return RebuiltWindow(self.history, self._identity, needed_since(self._settings, self._oldest_unread), now_ms)

    def obstacle(self) -> str:
        """Why these settings would not work, or nothing. Raises if a server refuses what a takeover would ask of it."""
        settings, identity, cluster = self._settings, self._identity, self._cluster
        if self.needs_rebuild:  # only a rebuild needs the right to read the output
            written = self.history.catalog.outputs
            for name in written.keys() & map(self.history.settings.output_for, self.history.catalog.inputs):
                next(newest_records(cluster, [(name, number) for number in range(written[name].partitions)], 100), None)
        keyless = self._objection_to_keyless()  # in any case, since this also tries the Schema Registry
        shared = self.agreement.changed_shared(self.before)
        if self.keeps_keys and ("format_version" in shared or shared.isdisjoint(COMPARED)):
            return ""  # the pipeline has been living with this key
        return (
            obstacle_to_keys(settings, cluster, self.catalog)
            or keyless
            or obstacle_in_sample(settings, identity, cluster, self.catalog)
        )

    def _objection_to_keyless(self) -> str:
        keyless, cause = 0, ""
        for records in newest_records(self._cluster, self.catalog.sources, _RECORDS_TO_FIND_A_KEY):
            if any((found := self._identity.identify(records)).keys):
                return ""
            payloads = found.keyless(records)
            keyless += len(payloads)
            cause = cause or (self._identity.why_no_key(records, payloads[0]) if payloads else "")
        if not keyless:
            return ""
        return (
            f"None of the input's newest {keyless:,} records has a usable key at {self._identity.key_names}, so every "
            f"copy would pass. {cause}. The pipeline keeps its settings."
        )

    @cached_property
    def _oldest_unread(self) -> int:
        """The horizon, or an earlier time if an input that is being added has a backlog from before it.

        Such a backlog may hold copies of published records whose claims have expired, as a new mirror's does.
        """
        history, settings = self.history, self._settings
        outputs = set(map(history.settings.output_for, history.catalog.inputs))
        keys_per_topic = self.agreement.key_settings["keys_per_topic"]
        added = {
            partition: history.ledger.marks.get(source)
            for partition, source in self.catalog.sources.items()
            if source not in history.catalog.partitions
            and (settings.output_for(partition[0]) in outputs or not keys_per_topic)
        }
        times = [history.horizon()]
        for partition, end in self._cluster.ends(added).items():
            mark = added[partition]
            first = next(read_remaining(self._cluster, partition, mark.offset if mark else 0, end), None)
            # Claims outlive the window by the grace, which covers a backlog that is much shorter than that.
            if first and min(first.timestamps) < history.horizon() - settings.grace // 2:
                times.append(min(first.timestamps))
        return min(times)
