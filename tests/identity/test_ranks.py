import json

import pytest

from firstseen.errors import SettingsError
from firstseen.identity import Identity
from firstseen.model.records import Records
from firstseen.settings import Settings


def identities(values, **settings):
    count = len(values)
    payloads = [json.dumps({"id": 1, "v": value}).encode() for value in values]
    records = Records(payloads, [None] * count, [None] * count, [0] * count, ["t"] * count, [0] * count, [0] * count)
    return Identity(Settings(key="id", **settings)).identify(records)


@pytest.mark.parametrize(
    ("rising", "settings"),
    [
        ([None, -120, "-99.5", 7, "10", 2**63, 2**63 + 1], {"keep": "max:v"}),
        ([float("nan"), 1e300, float("inf")], {"keep": "max:v"}),
        (["31122023", "01012024"], {"keep": "max:v", "time_format": "%d%m%Y"}),
        (["n/a", 10**40 + 1, 10**40, 3, 2.5, -1], {"keep": "MIN:v", "ignore": "v"}),
        (["", "2026-01-01T10:00:00+02:00", "2026-01-01T09:00:00Z"], {"keep": "max:v"}),
        (["2026-03-01T12:00:00.061200", "2026-03-01T12:00:00.061789"], {"keep": "last", "time": "v"}),
        ([1772366400061200001, 1772366400061200002, 1772366401], {"keep": "last", "time": "v"}),
        (["1772366400061200", "1772366400061789"], {"keep": "last", "time": "v"}),
    ],
)
def test_a_better_copy_has_a_greater_rank(rising, settings):
    found = identities(rising, **settings).ranks
    assert list(found) == sorted(set(found))
    assert len(found) == len(rising)


@pytest.mark.parametrize("settings", [{"keep": "max:v"}, {"keep": "min:v"}, {"keep": "last", "time": "v"}])
def test_a_record_whose_value_cannot_be_read_is_a_copy_only_of_its_like(settings):
    found = identities([900, None, "N/A", "1,200.00", "02/15/2024", True, "1,200.00"], **settings)
    assert [found.keys.index(key) for key in found.keys] == [0, 0, 0, 3, 4, 5, 3]
    assert found.oddities["unreadable_rank"] == 4


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"keep": "best"}, "first, last, max:PATH or min:PATH"),
        ({"keep": "max:v", "format": "raw", "key": "record:key"}, "--keep max:v looks inside"),
        ({"keep": "max:v", "on_conflict": "drop"}, "none is a conflict"),
        ({"sliding": True, "keep": "last"}, "could never choose"),
        ({"sliding": True, "mode": "changes"}, "--mode first"),
        ({"sliding": True, "window": "forever"}, "no end"),
        ({"sliding": True, "store": "bloom", "expected_keys": 9}, "--store exact"),
    ],
)
def test_what_cannot_work_is_refused(settings, says):
    with pytest.raises(SettingsError, match=says):
        Identity(Settings(**settings))
