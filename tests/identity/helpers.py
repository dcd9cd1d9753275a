"""Short ways to put records through an Identity."""

import json

from hypothesis import HealthCheck, settings

from firstseen.identity import Identity
from firstseen.migrations.key_versions import identity_at
from firstseen.model.records import Records
from firstseen.settings.model import Settings

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)


def identity(*key, function=None, fingerprints=True, **options):
    return Identity(Settings(key=key, **options), function, fingerprints=fingerprints)


def earlier(version, *key, **options):
    return identity_at(version, Settings(key=key, **options), None)


def batch(values, *, keys=None, headers=None, timestamps=None, topics=None):
    """Bytes and None go as they are, text is encoded, and anything else is written as JSON."""
    count = len(values)
    values = [value if isinstance(value, str | bytes | None) else json.dumps(value) for value in values]
    return Records(
        [value.encode() if isinstance(value, str) else value for value in values],
        keys or [None] * count,
        headers or [None] * count,
        timestamps or [1000] * count,
        topics or ["in"] * count,
        [0] * count,
        list(range(count)),
    )


def kept(found):
    """The records, numbered from 1, that are the first with their key or have none."""
    return [at + 1 for at, key in enumerate(found.keys) if key is None or key not in found.keys[:at]]


def changed(rule, found):
    """The records, numbered from 1, that differ from their entity's last kept one."""
    last, numbers = {}, []
    for number, (key, reading) in enumerate(zip(found.keys, found.readings), 1):
        old = last.get(key)
        if reading is None or old is None or not (old == reading or rule.unchanged(old, reading)):
            last[key] = reading
            numbers.append(number)
    return numbers
