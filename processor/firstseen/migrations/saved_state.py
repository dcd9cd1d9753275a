"""Going on from state that `pipe` or `Deduplicator` saved under an earlier key version.

That state cannot be rebuilt, since its records are gone. So each record is also identified in the old way.
"""

import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import State
from firstseen.batch.engine.storage import Storage, refuse_other_settings
from firstseen.identity import Identity
from firstseen.migrations.key_versions import Version2, identity_at, version_of
from firstseen.model.claims import claims_in, fingerprint_of, time_of
from firstseen.model.records import Identities
from firstseen.rules.changes import READING_AT
from firstseen.rules.window import within_window
from firstseen.settings import Settings

if TYPE_CHECKING:  # `pipe` would otherwise load the Redis client at every start.
    from firstseen.batch.engine.in_redis import RedisStorage


def check_note(
    storage: Storage, identity: Identity, extras: Mapping[str, Any], *, write: bool, may_ignore_more: bool = False
) -> list[Identity]:
    """Refuse state that was saved under other key settings or `extras`. Return the earlier identities, newest first.

    The note keeps the version that the state began under, and each release since may have added claims.
    With `may_ignore_more`, --ignore may have gained fields outside the key. That can repeat a record but lose none.
    """
    stored = json.loads(
        storage.note(json.dumps({**identity.key_settings, **extras}, sort_keys=True).encode(), write=write)
    )
    rules = identity.rules
    earlier = [
        identity_at(version, rules.settings, rules.function, kafka_keys=rules.kafka_keys)
        for version in reversed(range(version_of(stored), rules.version))
    ]
    added = [path for path in rules.ignore if str(path) not in stored.get("ignore", ())]
    if may_ignore_more and not any(path.inside(field) for path in added for field in rules.key_fields):
        stored["ignore"] = sorted([*stored["ignore"], *(map(str, added) if identity.key_settings["ignore"] else ())])
    refuse_other_settings(storage, stored, {**[identity, *earlier][-1].key_settings, **extras})
    return earlier


def earlier_claims_end(storage: "RedisStorage", identity: Identity) -> float:
    """Return the time, in seconds since 1970, by which a Deduplicator's claims of earlier versions have expired.

    It counts from the first use of this version, and allows as long again for old consumers to be replaced.
    """
    settings, now = identity.rules.settings, time.time()
    name = b"%supgraded-to-%d" % (storage.prefix, identity.rules.version)
    since = float(storage.call([("SET", name, now, "NX", "GET")])[0] or now)
    return since + 2 * (settings.window + settings.grace) / 1000


def may_differ(earlier: Identity, found: Identities) -> bool:
    """Whether a batch is worth identifying again in an earlier way."""
    return isinstance(earlier.rules, Version2) and earlier.rules.may_differ(found)


def recognise_old_copies(
    found: Identities, old: Identities, state: State, settings: Settings, unchanged: Callable[[bytes, bytes], bool]
) -> None:
    """Give its `old` identity back to each record whose very content was kept under that, so that it meets the claim.

    An old key alone proves too little: under version 1, all customers whose e-mail was `N/A` had one key.
    """
    rule = Rule.of(settings)
    changes = rule.compares_readings
    new_contents, old_contents = (each.readings if changes else each.fingerprints for each in (found, old))
    pairs = zip(zip(found.keys, found.times, new_contents), zip(old.keys, old.times, old_contents))
    indexes = [index for index, (now, then) in enumerate(pairs) if now != then and now[0] and then[0]]
    keys = [old.keys[index] or b"" for index in indexes]
    buckets, steps = rule.buckets_of([old.times[index] for index in indexes]), rule.steps
    held = state.find(keys, buckets, steps) if indexes else {}
    content_is_in_key = (
        settings.preset == "debezium" or "record:value" in settings.key or not (settings.key or settings.preset)
    )

    def is_same(index: int, value: bytes) -> bool:
        if changes:
            kept, reading = value[READING_AT:], old.readings[index] or b""
            return kept == reading or unchanged(kept, reading)
        return any(
            within_window(time_of(claim), old.times[index], settings.window)
            and (content_is_in_key or 0 != fingerprint_of(claim) == old.fingerprints[index])
            for claim in claims_in(value)
        )

    for index, key, bucket in zip(indexes, keys, buckets):
        if any(is_same(index, held[key, bucket + step]) for step in steps if (key, bucket + step) in held):
            found.keys[index], found.times[index] = key, old.times[index]
            new_contents[index] = old_contents[index]  # type: ignore[assignment]
