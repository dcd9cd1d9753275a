"""`verify` finds the faults in what release 0.2.0 really publishes."""

import json
import subprocess

import pytest

from testbed.registry import MockRegistry
from testbed.releases import RELEASES, released_source
from testbed.topics import Record
from tests.stream.deployments.helpers import invoke
from tests.stream.verify.test_wrong_outputs import at


@pytest.fixture
def faults(pipeline):
    """Have the release publish these records, and return the kinds of the findings."""
    try:
        release = {"PYTHONPATH": str(released_source(RELEASES["0.2.0"]))}
    except subprocess.CalledProcessError:
        pytest.skip("this clone lacks the release's commit")

    def run(records, *flags, servers=()):
        pipeline.create(2)
        pipeline.send(*records)
        pipeline.run("--key", "id", *flags, *servers, env=release)
        result = invoke("verify", "--name", pipeline.name, "--brokers", pipeline.brokers, *servers, "--json")
        assert result.exit_code == 1, result.output
        return [finding["kind"] for finding in json.loads(result.stdout)["findings"]]

    return run


def test_a_price_that_changed_in_another_partition(faults):
    # Whichever partition the release reads first, one of the two entities has its change there.
    steps = [(seconds, price, key) for seconds, price in enumerate((10, 11, 10)) for key in (0, 1)]
    prices = [at(5 * seconds, {"id": key, "price": price}, (key + price) % 2) for seconds, price, key in steps]
    assert faults(prices, "--mode", "changes") == ["lost", "lost"]


def test_an_alert_that_moves_between_partitions(faults):
    alerts = [at(60 * minute, {"id": "disk"}, minute // 15 % 2) for minute in range(120)]
    assert faults(alerts, "--sliding", "--window", "10m") == ["repeated"] * 3


def test_a_better_copy_from_a_slow_gateway(faults):
    copies = [at(10, {"id": 1, "rssi": -90}), at(9.02, {"id": 1, "rssi": -70})]
    assert faults(copies, "--keep", "max:rssi", "--hold", "200ms") == ["lost"]


@pytest.mark.parametrize("mode", ["first", "changes"])
def test_events_of_two_avro_types_with_equal_fields(faults, mode):
    fields = [{"name": "id", "type": "string"}]
    union = [{"type": "record", "name": name, "fields": fields} for name in ("Locked", "Unlocked")]
    with MockRegistry() as registry:
        frame = b"\0" + registry.register("in-value", json.dumps(union)).to_bytes(4)
        events = [Record(frame + branch + b"\2a", partition=0) for branch in (b"\0", b"\2")]
        servers = ("--schema-registry", registry.url)
        assert faults(events, "--format", "avro", "--mode", mode, servers=servers) == ["lost"]
