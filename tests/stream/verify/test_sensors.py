"""--sliding, --keep and a tolerance for each field, against outputs that the test has written."""

from tests.stream.verify.test_wrong_outputs import at, forge, found  # noqa: F401


def test_a_sliding_window_needs_a_chain_to_drop_and_a_silence_to_publish(forge, report):  # noqa: F811
    steady = [at(50 * number, {"id": "steady", "n": number}) for number in range(5)]
    broken = [at(seconds, {"id": "broken"}) for seconds in (0, 50, 110, 160)]
    early = [at(seconds, {"id": "early"}) for seconds in (0, 50, 100)]
    forge([*steady, *broken, *early], [steady[0], broken[0], early[0], early[2]])
    assert found(report(window="60s", sliding=True)) == [
        ("lost", "0:7", "-"),
        ("lost", "0:8", "-"),
        ("repeated", "0:11", "-"),
    ]


def test_better_copies_that_were_dropped_are_counted(forge, report):  # noqa: F811
    def copies(key, start, partition=0):
        return [at(start, {"id": key, "rssi": -90}), at(start + 1, {"id": key, "rssi": -70}, partition)]

    chosen, late, elsewhere = copies("chosen", 0), copies("late", 2), copies("elsewhere", 4, 1)
    forge([*chosen, *late, *elsewhere], [chosen[1], late[0], elsewhere[0]], partitions=2)
    verdict = report(keep="max:rssi", hold="200ms")
    assert (found(verdict), verdict.conflicts) == ([], 0)
    assert "2 dropped copies were better" in verdict.notes[-1]
    assert "1 of them came through another partition" in verdict.notes[-1]


def test_a_better_copy_within_the_hold_is_lost_even_if_its_gateways_clock_is_slow(forge, report):  # noqa: F811
    def copies(key, *times):
        return [at(seconds, {"id": key, "rssi": rssi}) for rssi, seconds in enumerate(times)]

    slow, punctual, tardy = copies("slow", 10, 9.02), copies("punctual", 20, 20.2), copies("tardy", 30, 30.1, 30.25)
    forge([*slow, *punctual, *tardy], [slow[0], punctual[0], tardy[1]])
    assert found(report(keep="max:rssi", hold="200ms")) == [("lost", "0:1", "-"), ("lost", "0:3", "-")]


def test_a_chain_that_moves_between_partitions_is_published_once(forge, report):  # noqa: F811
    alerts = [at(60 * minute, {"id": "disk"}, minute // 15 % 2) for minute in range(120)]
    rested = [at(seconds, {"id": "rested"}, number % 2) for number, seconds in enumerate((8000, 8500, 9100))]
    forge([*alerts, *rested], [*alerts[::30], rested[0], rested[2]], partitions=2)
    assert found(report(window="10m", sliding=True)) == [("repeated", f"0:{offset}", "-") for offset in (15, 30, 45)]


def test_a_change_through_another_partition_makes_the_old_value_news(forge, report):  # noqa: F811
    def prices(key, start, *steps):
        return [at(start + t, {"id": key, "price": price}, partition) for t, price, partition in steps]

    back = prices("back", 0, (0, 10, 1), (5, 11, 0), (10, 10, 1))
    same = prices("same", 20, (0, 10, 1), (5, 10, 0), (10, 10, 1))
    after = prices("after", 40, (0, 10, 1), (5, 10, 1), (10, 11, 0))
    tied = prices("tied", 60, (0, 10, 1), (5, 11, 0), (5, 10, 1))
    forge([*back, *same, *after, *tied], [*back[:2], *same[:2], after[0], after[2], *tied[:2]], partitions=2)
    assert found(report(mode="changes")) == [("lost", "1:1", "-")]


def test_each_field_has_its_own_tolerance(forge, report):  # noqa: F811
    rows = [(3.3, 20), (3.305, 20.4), (3.35, 20)]
    readings = [at(number, {"id": 1, "volts": volts, "temp": temp}) for number, (volts, temp) in enumerate(rows)]
    forge(readings, readings[:1])
    assert found(report(mode="changes", tolerance=["volts=0.01", "temp=0.5"])) == [("lost", "0:2", "-")]
