import pytest

from firstseen.identity import parse_time
from tests.identity.helpers import batch, earlier, identity

NOON = 1_704_110_400_000  # 2024-01-01T12:00Z


@pytest.mark.parametrize(
    "value",
    [
        *("2024-01-01T12:00:00Z", "2024-01-01t12:00:00z", " 2024-01-01 12:00 ", "2024-01-01 12:00:00 UTC"),
        *("2024-01-01T13:00:00+01:00", "2024-01-01T07:00:00.000999999-0500", "20240101T120000Z", "20240101120000"),
        *(
            NOON // 1000,
            NOON,
            NOON * 1000,
            NOON * 10**6 + 999_999,
            NOON / 1000,
            str(NOON),
            b"1704110400",
            "1.7041104e9",
        ),
    ],
)
def test_spellings_of_one_time(value):
    assert parse_time(value) == NOON


@pytest.mark.parametrize(
    ("value", "time"),
    [
        (118.999, 118_999),
        (1.001, 1001),
        ("1.001", 1001),
        (0, 0),
        (-1, -1000),
        ("1e-999999999", 0),
        ("20240101", NOON - 43_200_000),
        (2**52 * 10**6, 2**52),
    ],
)
def test_other_times(value, time):
    assert parse_time(value) == time


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        "",
        "soon",
        "01/02/2024",
        "2024-13-01",
        [1],
        b"\xff",
        "\ud800",
        float("nan"),
        float("inf"),
        "1e999999999",
        "1e" + "9" * 30,
        (2**52 + 1) * 10**6,
        pytest.param("9" * 100_000, id="long"),
    ],
)
def test_unreadable(value):
    assert parse_time(value) is None


def test_the_kafka_timestamp_stands_in_and_is_counted():
    records = batch([{"t": 5}, {"t": "soon"}, {}, None], timestamps=[1, 2, 3, 4])
    found = identity("record:topic", time="t").identify(records)
    assert (found.times, found.oddities) == ([5000, 2, 3, 4], {"time_fallback": 2})


def test_a_time_in_a_header():
    records = batch([b"x"], headers=[[("at", b"2024-01-01T12:00:00Z")]])
    assert identity(format="raw", time="header:at").identify(records).times == [NOON]


def test_kafka_timestamps_stay_in_range():
    records = batch([{}] * 4, timestamps=[0, -1, 2**63 - 1, -(2**63)])
    assert identity().identify(records).times == [0, -1, 2**52, -(2**52)]


def times(values, **options):
    return identity("record:topic", time="t", **options).identify(batch([{"t": value} for value in values]))


def test_dates_that_are_numbers_are_never_seconds_in_1970():
    assert times([20260101, 20260315, 202603150900]).times == times(["2026-01-01", "2026-03-15", "2026-03-15T09"]).times
    found = times(["2026-03-01T09:00:00Z", 46082.375, "46082.375"])
    assert (len(set(found.times)), found.oddities) == (1, {"ambiguous_time": 2})
    assert "--time-format" in found.warnings["--time"]
    old = earlier(1, "record:topic", time="t").identify(batch([{"t": t} for t in (20260101, 46082.375, "20260101")]))
    assert old.times == [20260101_000, 46082_375, *times(["2026-01-01"]).times]


@pytest.mark.parametrize(
    ("time_format", "value", "time"),
    [
        ("epoch", 46082.375, 46082_375),
        ("epoch", "20260101", 20260101_000),
        ("days", "45292,5", NOON),
        ("%d/%m/%Y %H:%M%z", "01/01/2024 13:00+0100", NOON),
        ("%y%m%d%H", 24010112, NOON),
        ("%d/%m/%Y", "2024-01-01T12:00:00Z", 1000),
    ],
)
def test_a_stated_format(time_format, value, time):
    assert times([value], time_format=time_format).times == [time]
