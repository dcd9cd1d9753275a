"""Giving a stopped pipeline new key settings. It keeps its place, and its window is rebuilt from what it published."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import StoredPipeline, require_stopped
from firstseen.stream.journal.agreement import Agreement, options_of
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.ports import now_ms
from firstseen.stream.setup.chains import Chains
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.creation import obstacle_to_keys
from firstseen.stream.setup.published import PublishedWindow
from firstseen.stream.setup.rebuild import Rebuild

_TOPICS = ("input", "input_regex", "output")


@dataclass
class Rekeying:
    pipeline: str
    key: str
    changes: list[str]
    done: bool
    published: int = 0
    """The published records that copies may yet be judged against."""

    keyless: int = 0
    """Those of them that have no usable key under the new settings, tombstones aside."""


def new_settings(pipeline: StoredPipeline, given: Settings) -> Settings:
    """Settings that `run` could take are taken as they are. Anything less changes the pipeline's own."""
    if (given.input or given.input_regex) and given.output and (given.key or given.preset):
        settings = given
    else:
        own = {name: getattr(pipeline.settings, name) for name in pipeline.settings.model_fields_set}
        if given.key or given.preset:
            own |= {"key": (), "preset": None}
        elif pipeline.has_key_function:
            raise SettingsError("This pipeline's key comes from a Python function. Give the new one with --key.")
        settings = Settings(**own | {name: getattr(given, name) for name in given.model_fields_set})
    settings.require_pipeline()
    old, new = pipeline.epoch.shared_settings, Agreement.of(settings, {}).shared_settings
    if any(old.get(name) != new[name] for name in _TOPICS):
        raise SettingsError(
            "`rekey` reads what the pipeline has published, so it needs the pipeline's own --input and --output. "
            "Change those afterwards, with `run`."
        )
    return settings


def rekey(
    pipeline: StoredPipeline, given: Settings, *, really: bool, advance: Callable[[int], None] = lambda records: None
) -> Rekeying:
    """Nothing changes until the last step, so this may be killed at any time and run again."""
    settings, ledger = new_settings(pipeline, given), pipeline.ledger
    identity = Identity(settings)
    require_stopped(settings, pipeline.cluster)
    if obstacle := obstacle_to_keys(settings, pipeline.cluster, pipeline.catalog):
        raise SettingsError(obstacle)
    agreement = Agreement.of(settings, identity.key_settings)
    result = Rekeying(settings.pipeline, identity.key_names, agreement.changes_from(pipeline.epoch), really)

    rebuild = Rebuild(ledger, now_ms(time)) if really else None
    ledger.read_marks()
    since = needed_since(settings, pipeline.horizon())
    claimer = Claimer(settings, pipeline.cluster, pipeline.catalog, now_ms(time))
    chains = Chains(settings.window, pipeline.catalog.checksums)
    for records, published, sources in PublishedWindow(pipeline, since).read():
        found = identity.identify(records)
        if rebuild:
            rebuild.add(claimer.entries(records, found, published, sources))
        if rebuild and settings.sliding:
            chains.add(records, found, published)
        result.published += sum(published)
        pairs = compress(zip(found.keys, records.values), published)
        result.keyless += sum(key is None and value is not None for key, value in pairs)
        advance(len(records))
    if result.keyless and result.keyless == result.published:
        raise SettingsError(
            f"None of the {result.published:,} published records has a usable key at {identity.key_names}, so every "
            "copy would pass. Check --key and --format. The pipeline keeps its settings."
        )
    if rebuild:
        rebuild.add(chains.entries())
        ledger.write_options(options_of(settings), rebuild.attempt, now_ms(time))
        if not rebuild.commit(agreement, since, claimer.lookbacks):
            raise FirstseenError(
                f"A worker or another command used {settings.pipeline} meanwhile, so this one changed nothing. "
                "Stop the pipeline, and run this again."
            )
    return result
