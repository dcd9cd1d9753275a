"""The commands of docs/procedures.md, as they are printed."""

import json
import re
import shlex
from datetime import datetime
from pathlib import Path

import pytest

from testbed.command import firstseen
from testbed.topics import Record

PAGE = (Path(__file__).parents[2] / "docs/procedures.md").read_text()
THEN = int(datetime.fromisoformat("2026-03-14T00:00:00Z").timestamp() * 1000)


def events(*numbers):
    """Event 0 happens at the time that the page names, and each other one a minute after the one before."""
    return [Record({"event_id": number}, timestamp=THEN + number * 60_000) for number in numbers]


class Manual:
    """Follows the page, with the test's own name in place of `orders` and its own broker for every cluster."""

    def __init__(self, pipeline, folder):
        self._pipeline, self._folder = pipeline, folder
        own = {"input": self.topic("orders.raw"), "output": self.topic("orders"), "key": "event_id", "window": "1h"}
        (folder / "orders.yaml").write_text(
            json.dumps(own | {"brokers": pipeline.brokers, "redis": pipeline.redis_url})
        )

    def topic(self, name):
        return re.sub(r"orders(?!\.yaml)|(?=cutover)", self._pipeline.name, name)

    def send(self, topic, records):
        self._pipeline.send(*records, topic=self.topic(topic))

    def ids(self, topic):
        return [record.json["event_id"] for record in self._pipeline.read(self.topic(topic))]

    def follow(self, heading):
        section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0].replace("\\\n", "")
        for line in re.findall(r"^ *firstseen (.*)", section, re.MULTILINE):
            words = shlex.split(self.topic(line).replace("kafka-west:9092", self._pipeline.brokers))
            ending = ["--until-caught-up"] if words[0] == "run" and "--until-caught-up" not in words else []
            result = firstseen(*words, *ending, cwd=self._folder)
            assert result.returncode == 0, result.output


@pytest.fixture
def manual(pipeline, tmp_path):
    return Manual(pipeline, tmp_path)


def test_replaying_a_day(manual, pipeline):
    late_retry = Record({"event_id": -1}, timestamp=THEN + 1)
    manual.send("orders.raw", [*events(-2, -1, 0), late_retry, *events(1, 0, 2)])
    manual.follow("Replaying a day")
    assert manual.ids("orders.replay") == [0, 1, 2]
    assert manual.topic("firstseen.orders-replay.journal") not in pipeline.topics.names()


def test_moving_to_another_cluster(manual, pipeline):
    manual.send("east.orders.raw", events(-2, -1, 0, 1, 0, 2, 3, 4))
    manual.send("east.orders", events(-2, -1, 0, 1, 2))
    manual.send("orders.raw", events(-1, 2, 4, 5))
    pipeline.topics.move_group(manual.topic("cutover"), manual.topic("east.orders.raw"), {0: 2})
    pipeline.topics.move_group(manual.topic("cutover"), manual.topic("east.orders"), {0: 5})
    manual.follow("Moving to another Kafka cluster after a disaster")
    assert sorted(manual.ids("east.orders") + manual.ids("orders")) == [*range(-2, 6)]


def test_mirroring_the_output(manual):
    manual.send("east.orders", events(0, 1, 2, 1, 2, 3))
    manual.follow("Reading or mirroring the output elsewhere")
    assert manual.ids("orders") == [0, 1, 2, 3]
