"""Each file in config/, run as it stands on real servers."""

import json
import random
import re
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from testbed.command import Command
from testbed.topics import Record, results

ROOT = Path(__file__).parents[2]
MINUTE = 60_000


@pytest.fixture
def run(kafka, redis, topics):
    """Gives the command for a file. The files name their own topics, so those are deleted afterwards."""
    prefixes = []

    def command(file, prefix, *flags):
        prefixes.append(prefix)
        servers = {"KAFKA_BROKERS": kafka.brokers, "REDIS_URL": redis.url}
        return Command("run", "--config", ROOT / "config" / file, "--json", *flags, env=servers)

    yield command
    topics.delete(*(name for name in topics.names() if name.removeprefix("firstseen.").startswith(tuple(prefixes))))


def summaries(result):
    assert result.returncode == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_producer_retries(run, topics):
    began = int(time.time() * 1000) - 120 * MINUTE

    def order(minutes, partition=0, **fields):
        return Record(fields, partition=partition, timestamp=began + minutes * MINUTE)

    topics.create("orders.raw", 2)
    sent = [
        order(0, event_id="A", total=10, attempt=1),
        order(1, event_id="A", total=10, attempt=2),
        order(2, event_id="A", total=99, attempt=1),
        order(60, event_id="A", total=10, attempt=3),
        order(0, total=5),
        order(0, event_id="B", total=1, sent_at=1),
        order(1, partition=1, event_id="B", total=1, sent_at=2),
    ]
    topics.send("orders.raw", sent)
    with run("producer-retries.yaml", "orders", "--until-caught-up") as command:
        [summary] = summaries(command.wait())
    assert (summary["kept"], summary["duplicate"], summary["keyless"]) == (3, 3, 1)
    published = [record.json for record in topics.read("orders")]
    assert published[:3] == [sent[0].value, sent[3].value, sent[4].value]
    assert [each["event_id"] for each in published[3:]] == ["B"]
    assert [record.json for record in topics.read("orders.conflicts")] == [sent[2].value]


def test_iot_sensors(run, topics):
    table = re.findall(r"\| (12:\d\d) \| ([\d.]+) \| (\w+) \| (\w+)", (ROOT / "docs" / "examples.md").read_text())
    assert len(table) == 8

    def reading(device, at, temperature, door, gateway):
        fields = {"measured_at": f"2024-05-01T{at}:00Z", "temperature": float(temperature), "door": door}
        return Record({"device_id": device, **fields, "gateway": gateway, "battery": at}, key=device)

    def changes(device):
        records = topics.read("sensors.changes")
        return [record.json["measured_at"][11:16] for record in records if record.json["device_id"] == device]

    devices = ["fridge-1", "fridge-2", "fridge-3"]
    topics.create("sensors.raw", 3)
    heard = [reading(device, *row[:3], gateway) for row in table for device in devices for gateway in "ab"]
    topics.send("sensors.raw", heard)
    with run("iot-sensors.yaml", "sensors", "--until-caught-up") as command:
        first, second = summaries(command.wait())
    assert (first["read"], first["kept"], second["read"]) == (48, 24, 24)
    expected = [at for at, *_, result in table if result == "Kept"]
    assert list(map(changes, devices)) == [expected] * 3

    # The whole backlog is uploaded again, with one late reading that never arrived and two new ones.
    news = [("12:10", 20.6, "shut"), ("12:21", 20.6, "shut"), ("12:22", 25, "shut")]
    topics.send("sensors.raw", heard + [reading(devices[0], *row, "c") for row in news])
    with run("iot-sensors.yaml", "sensors", "--until-caught-up") as command:
        summaries(command.wait())
    assert list(map(changes, devices)) == [[*expected, "12:10", "12:21", "12:22"], expected, expected]


def uplink(frame, gateway, rssi):
    """A gw.UplinkFrame, with a tx_info that the example's schema does not know."""
    negative = bytes((rssi >> shift) & 0x7F | 0x80 for shift in range(0, 63, 7)) + b"\x01"
    reception = b"\x0a%c%b\x30%b" % (len(gateway), gateway, negative)
    return b"\x0a%c%b\x22\x02\x08\x07\x2a%c%b" % (len(frame), frame, len(reception), reception)


def test_lorawan(run, topics):
    rng, began = random.Random(0), int(time.time() * 1000) - 10 * MINUTE
    heard, strongest = [], set()
    for number in range(11_000):
        frame, strengths = b"\x40\xff%08d" % number, rng.sample(range(-120, -40), rng.randint(1, 4))
        copies = [uplink(frame, b"gw%d" % at, rssi) for at, rssi in enumerate(strengths)]
        strongest.add(copies[strengths.index(max(strengths))])
        heard += [
            Record(copy, partition=number % 3, timestamp=began + 5 * number + rng.randrange(200)) for copy in copies
        ]
    topics.create("lorawan.gateways", 3)
    topics.send("lorawan.gateways", sorted(heard, key=lambda record: record.timestamp))
    with run("lorawan.yaml", "lorawan", "--until-caught-up") as command:
        [summary] = summaries(command.wait())
    assert (summary["kept"], summary["duplicate"], summary["oddities"]) == (11_000, len(heard) - 11_000, {})
    assert {record.value for record in topics.read("lorawan.uplinks")} == strongest


def test_alerts(run, topics, redis):
    began = int(time.time() * 1000) - 200 * MINUTE

    def fire(minutes, severity="warning"):
        alert = {"alert": "disk", "host": "db1", "severity": severity}
        topics.send("alerts.raw", [Record(alert | {"at": at}, timestamp=began + at * MINUTE) for at in minutes])
        with run("alerts.yaml", "alerts", "--until-caught-up") as command:
            summaries(command.wait())
        return [record.json["at"] for record in topics.read("alerts.new")]

    topics.create("alerts.raw")
    assert fire(range(120)) == [0]
    redis.client().flushall()
    assert fire([128, 138, 139]) == [0, 138]
    assert fire([140], "critical") == [0, 138, 140]


def test_change_data_capture(run, topics):
    def change(operation, position):
        return Record({"op": operation, "source": {"table": "customers", "lsn": position}}, key={"id": 1})

    history = [change("c", 10), change("d", 20), Record(None, key={"id": 1}), change("c", 30)]
    topics.create("shop.public.customers", 3)
    topics.send("shop.public.customers", history * 2)
    with run("change-data-capture.yaml", "shop", "--until-caught-up") as command:
        [summary] = summaries(command.wait())
    assert (summary["kept"], summary["duplicate"]) == (4, 4)
    published = topics.read("shop.public.customers.clean")
    assert [record.value and record.json for record in published] == [record.value for record in history]


def test_event_bus(run, topics):
    # The row "CloudEvents": two sources share an id, and the first event comes again in binary mode.
    events = [
        Record({"specversion": "1.0", "source": "/a", "id": "5", "data": {"n": 1}}),
        Record({"specversion": "1.0", "source": "/b", "id": "5", "data": {"n": 1}}),
        Record({"n": 1}, headers=[("ce_specversion", "1.0"), ("ce_source", "/a"), ("ce_id", "5")]),
    ]
    inputs = [f"events.team{number}" for number in range(40)]
    results(topics.admin.create_topics([NewTopic(name, 1) for name in [*inputs, "eventsless"]]))
    for name in inputs:
        topics.ends(name)
        topics.send(name, events)

    def done():
        return all(topics.committed("event-bus", name) == {0: 3} for name in reversed(inputs))

    with run("event-bus.yaml", "event") as command:
        command.wait_until(done, what="the first 40 topics")
        inputs.append("events.late")
        topics.create("events.late")
        topics.send("events.late", events)
        command.wait_until(done, what="the new topic")
        [summary] = summaries(command.stop())

    assert (summary["read"], summary["kept"], summary["oddities"]) == (123, 82, {})
    twins = [f"{name}.clean" for name in inputs]
    made = {name for name in topics.names() if name.startswith("event")}
    assert made == {*inputs, *twins, "eventsless", "events.dead-letters"}
    for twin in twins:
        assert [record.json for record in topics.read(twin)] == [event.value for event in events[:2]]
