"""A year in the life of a pipeline under load. One file is edited, and the instances are rolled as Kubernetes would."""

import io
import json
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import fastavro
import pytest
from confluent_kafka import Producer

from testbed.command import Command
from testbed.ports import HOST, free_port
from testbed.registry import MockRegistry
from testbed.releases import RELEASES, released_source
from tests.stream.deployments.helpers import invoke
from tests.stream.running.helpers import get, load

PARTITIONS = 2
SCHEMA = {"type": "record", "name": "Event", "fields": [{"name": "event_id", "type": "string"}]}
MANIFEST = load("deploy/kubernetes/base/deployment.yaml")["spec"]


class Producers:
    """Each tick sends a new event and a retry of a recent one to each topic, in the form that is in use by then."""

    def __init__(self, pipeline):
        self._producer = Producer(pipeline.topics.config | {"enable.idempotence": True})
        self._pipeline, self._dice, self._lock = pipeline, random.Random(1), threading.Lock()
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run)
        self.field, self.schema_id, self._mirrors = "id", None, False
        self.events = {}  # by topic: each event's document and timestamp
        self._sent = []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        assert self._producer.flush(120) == 0

    def add_topic(self, topic):
        self._pipeline.create(PARTITIONS, topic=f"east.{topic}")
        with self._lock:
            self.events[topic] = []

    def start_mirror(self):
        """The mirror copies all history first."""
        for topic in self.events:
            self._pipeline.create(PARTITIONS, topic=f"west.{topic}")
        with self._lock:
            self._mirrors = True
            for record in self._sent:
                self._produce("west", *record)

    def _run(self):
        while not self._stop.wait(0.05):
            with self._lock:
                for topic, events in self.events.items():
                    events.append(({self.field: f"e{len(events)}"}, int(time.time() * 1000)))
                    for document, timestamp in (events[-1], self._dice.choice(events[-40:])):
                        self._sent.append((topic, self._encode(document), timestamp))
                        for site in ("east", "west")[: 1 + self._mirrors]:
                            self._produce(site, *self._sent[-1])

    def _produce(self, site, topic, value, timestamp):
        self._producer.produce(
            f"{site}.{topic}", value, partition=self._dice.randrange(PARTITIONS), timestamp=timestamp
        )

    def _encode(self, document):
        if self.schema_id is None or "event_id" not in document:
            return json.dumps(document).encode()
        body = io.BytesIO()
        fastavro.schemaless_writer(body, SCHEMA, document)
        return b"\0" + self.schema_id.to_bytes(4) + body.getvalue()


def id_in(value):
    document = json.loads(value) if value[0] else fastavro.schemaless_reader(io.BytesIO(value[5:]), SCHEMA)
    return document.get("event_id") or document["id"]


class Deployment:
    """The shipped Deployment's strategy: start one pod, wait until it is ready, and only then stop an old one."""

    def __init__(self, stack, file):
        assert MANIFEST["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
        self._stack, self.file, self.settings, self.pods = stack, file, {}, []

    def edit(self, **changes):
        self.settings = {name: value for name, value in (self.settings | changes).items() if value is not None}
        self.file.write_text(json.dumps(self.settings))

    def start_pod(self, env=None):
        """Raises ChildProcessError if it exits before it is ready."""
        port = free_port()
        pod = self._stack.enter_context(Command("run", "--config", self.file, "--metrics", f"{HOST}:{port}", env=env))
        pod.wait_until(lambda: get(port, "/readyz")[0] == 200 or time.sleep(0.2), what="the pod to be ready")
        return pod

    def apply(self, **changes):
        self.edit(**changes)
        for _ in range(MANIFEST["replicas"]):
            self.pods.append(self.start_pod())
            assert self.pods.pop(0).stop().returncode == 0
        self.pods[0].wait_until(lambda: any("Restored" in pod.output for pod in self.pods), what="the takeover")


def last_release():
    with suppress(subprocess.CalledProcessError):  # a clone may lack its commit
        return {"PYTHONPATH": str(released_source(RELEASES["0.2.0"]))}


def test_every_event_is_published_once(pipeline, tmp_path):
    orders, clicks = f"{pipeline.name}.orders", f"{pipeline.name}.clicks"

    def published(topic):
        exists = f"{topic}.clean" in pipeline.topics.names()
        return Counter(id_in(record.value) for record in pipeline.read(f"{topic}.clean")) if exists else Counter()

    def flows():
        for topic, events in producers.events.items():
            later = f"e{len(events) + 10}"
            deployment.pods[0].wait_until(lambda: later in published(topic) or time.sleep(0.5), what=later)  # noqa: B023

    def command(*words):
        return invoke(*words, "--config", deployment.file)

    with MockRegistry() as registry, ExitStack() as stack:
        deployment = Deployment(stack, tmp_path / "pipeline.yaml")
        deployment.edit(
            name=pipeline.name, brokers=pipeline.brokers, redis=pipeline.redis_url, window="10s", grace="10s"
        )
        deployment.edit(input=f"east.{orders}", output=f"{orders}.clean", key="id")
        with Producers(pipeline) as producers:
            producers.add_topic(orders)
            deployment.pods = [deployment.start_pod(last_release()) for _ in range(MANIFEST["replicas"])]
            flows()

            # A field is to be renamed. The first try has a typo, and the second comes with an upgrade.
            deployment.edit(key="event-id")
            with pytest.raises(ChildProcessError, match="has a usable key at event-id"):
                deployment.start_pod()
            deployment.apply(key="jmespath:event_id || id")
            producers.field = "event_id"
            flows()

            # The topic is to move to Avro. A first rollout is given up halfway.
            deployment.edit(format=["json", "avro"], schema_registry=registry.url)
            subjects = [f"{site}.{topic}-value" for site in ("east", "west") for topic in (orders, clicks)]
            schema_id, *_ = (registry.register(subject, json.dumps(SCHEMA)) for subject in subjects)
            given_up = deployment.start_pod()
            # A standby of the last rollout may still be listed, since it lets the one that took over join first.
            standbys = json.loads(command("status", "--interval", "1ms", "--json").stdout)["standbys"]
            assert sum("format: from json to avro,json" in standby["changes"] for standby in standbys) == 1
            assert given_up.stop().returncode == 0
            deployment.apply()
            producers.schema_id = schema_id
            flows()

            producers.add_topic(clicks)
            deployment.apply(input=None, input_regex=rf"east\.(?P<topic>{pipeline.name}\..+)", output="{topic}.clean")
            flows()

            producers.start_mirror()
            deployment.apply(input_regex=rf"(?:east|west)\.(?P<topic>{pipeline.name}\..+)")
            flows()

        for topic in (f"{site}.{topic}" for site in ("east", "west") for topic in (orders, clicks)):
            ends = pipeline.topics.ends(topic)
            deployment.pods[0].wait_until(lambda: pipeline.topics.committed(pipeline.name, topic) == ends)  # noqa: B023
        for topic, events in producers.events.items():
            assert published(topic) == Counter(f"e{number}" for number in range(len(events)))
        assert pipeline.read(f"firstseen.{pipeline.name}.conflicts") == []
        assert f"east.{orders}:" in command("explain", orders, "e0", "--since", "1d").stdout
        verified = command("verify")
        assert verified.exit_code == 0, verified.output
