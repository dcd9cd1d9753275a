"""Previewing a change of settings, or making it on a stopped pipeline, as an instance that takes over would."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import StoredPipeline, require_stopped
from firstseen.stream.ports import now_ms
from firstseen.stream.setup.change import SettingsChange
from firstseen.stream.setup.creation import require_inputs
from firstseen.stream.setup.obstacles import obstacle_to_keys
from firstseen.stream.setup.rebuild import RebuiltWindow
from firstseen.stream.setup.takeover import taking_over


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
    return settings


def rekey(
    pipeline: StoredPipeline, given: Settings, *, really: bool, advance: Callable[[int], None] = lambda records: None
) -> Rekeying:
    """Nothing changes until the last step, so this may be killed at any time and run again."""
    settings, cluster = new_settings(pipeline, given), pipeline.cluster
    identity = Identity(settings)
    change = SettingsChange(settings, identity, cluster, pipeline.ledger)
    require_inputs(settings, cluster, change.catalog)
    if obstacle := obstacle_to_keys(settings, cluster, change.catalog):
        raise SettingsError(obstacle)
    if really:
        require_stopped(settings, cluster)
        with taking_over(settings, identity, cluster, time) as takeover:
            window = takeover.rebuild(advance)
            _require_keys(window, identity)
            if not takeover.commit():
                raise FirstseenError(
                    f"A worker or another command used {settings.pipeline} meanwhile, so this one changed nothing. "
                    "Run it again."
                )
    else:
        window = change.rebuilt_window(now_ms(time))
        deque(window.entries(advance), maxlen=0)
        _require_keys(window, identity)
    changes = change.agreement.changes_from(change.before)
    return Rekeying(settings.pipeline, identity.key_names, changes, really, window.published, window.keyless)


def _require_keys(window: RebuiltWindow, identity: Identity) -> None:
    if window.keyless and window.keyless == window.published:
        raise SettingsError(
            f"None of the {window.published:,} published records has a usable key at {identity.key_names}, so every "
            "copy would pass. Check --key and --format. The pipeline keeps its settings."
        )
