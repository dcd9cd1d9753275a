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
    def copies(key, partition=0):
        return [at(0, {"id": key, "rssi": -90}), at(1, {"id": key, "rssi": -70}, partition)]

    chosen, late, elsewhere = copies("chosen"), copies("late"), copies("elsewhere", 1)
    forge([*chosen, *late, *elsewhere], [chosen[1], late[0], elsewhere[0]], partitions=2)
    verdict = report(keep="max:rssi", hold="200ms")
    assert (found(verdict), verdict.conflicts) == ([], 0)
    assert "2 dropped copies were better" in verdict.notes[-1]
    assert "1 of them came through another partition" in verdict.notes[-1]


def test_each_field_has_its_own_tolerance(forge, report):  # noqa: F811
    rows = [(3.3, 20), (3.305, 20.4), (3.35, 20)]
    readings = [at(number, {"id": 1, "volts": volts, "temp": temp}) for number, (volts, temp) in enumerate(rows)]
    forge(readings, readings[:1])
    assert found(report(mode="changes", tolerance=["volts=0.01", "temp=0.5"])) == [("lost", "0:2", "-")]
