import json
import random
import threading
from contextlib import contextmanager

from click.testing import CliRunner
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from firstseen.cli.main import main
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.running.assembly import open_worker, worker_id
from firstseen.stream.running.start import prepare
from testbed.process import Resource
from testbed.topics import results
from testbed.waiting import wait_until

PARTITIONS = 4
PATIENCE_S = 120


class Traffic(Resource):
    """A steady stream into a new input: each new id, and a copy of an earlier one, to any partition."""

    def __init__(self, pipeline):
        self.pipeline, self.sent = pipeline, 0
        self._stop = threading.Event()

    def _open(self):
        self.pipeline.create(PARTITIONS)
        self._producer = Producer(self.pipeline.topics.config | {"enable.idempotence": True})
        self._producer.list_topics(self.pipeline.input, PATIENCE_S)
        # Not the admin client, whose calls to a coordinator can crash the process when that broker dies.
        watching = {"group.id": self.pipeline.name, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        self._watcher = Consumer(self.pipeline.topics.config | watching)
        self._cleanup.callback(self._watcher.close)
        self._thread = threading.Thread(target=self._send)
        self._thread.start()
        self._cleanup.callback(self._thread.join)
        self._cleanup.callback(self._stop.set)

    def _send(self):
        dice = random.Random(1)
        while not self._stop.wait(0.1):
            for _ in range(20):
                for number in (self.sent, dice.randint(0, self.sent)):
                    value = json.dumps({"id": number})
                    self._producer.produce(self.pipeline.input, value, partition=dice.randrange(PARTITIONS))
                self.sent += 1
            self._producer.poll(0)

    def committed(self):
        partitions = [TopicPartition(self.pipeline.input, number) for number in range(PARTITIONS)]
        return {at.partition: at.offset for at in self._watcher.committed(partitions, 3)}

    def flows(self, command, beyond=10):
        """Wait until every partition is decided past records that have not been sent yet."""
        ends = self.pipeline.topics.ends(self.pipeline.input)

        def reached():
            try:
                committed = self.committed()
            except KafkaException:
                return False
            return all(committed.get(number, -1) >= end + beyond for number, end in ends.items())

        command.wait_until(reached, what="every partition to flow")

    def verify(self, command):
        """Stop sending, and require each id in the output exactly once."""
        self.flows(command)
        self._stop.set()
        self._thread.join()
        assert self._producer.flush(PATIENCE_S) == 0
        self.flows(command, beyond=0)
        assert sorted(record.json["id"] for record in self.pipeline.read()) == list(range(self.sent))
        assert "Traceback" not in command.output


def assignments(pipeline):
    """The partitions of each member of the group, by its static id if it has one."""
    group = results(pipeline.topics.admin.describe_consumer_groups([pipeline.name]))[pipeline.name]
    return {
        member.group_instance_id or member.member_id: {at.partition for at in member.assignment.topic_partitions}
        for member in group.members
    }


def shared_by(pipeline, members):
    def shared():
        owned = assignments(pipeline)
        even = [len(each) for each in owned.values()] == [PARTITIONS // members] * members
        return owned if even else None

    return wait_until(shared, PATIENCE_S, f"{members} members to share the input", ignoring=(KafkaException,))


def invoke(*args):
    """Run a command in this process, which spares starting Python. An unexpected exception fails the test."""
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def findings(*args):
    """What `check` finds, by check, once its exit status is known to agree."""
    result = invoke("check", "--json", *args)
    report = json.loads(result.stdout)
    found = {each["check"]: (each["outcome"], each["detail"]) for each in report["checks"]}
    assert result.exit_code == (not report["ok"]) == bool(having("failed", found))
    return found


def having(outcome, found):
    return {check: detail for check, (its, detail) in found.items() if its == outcome}


def settings_of(pipeline, **more):
    servers = {"brokers": pipeline.brokers, "redis": pipeline.redis_url}
    return Settings(name=pipeline.name, input=pipeline.input, output=pipeline.output, key="id", **servers, **more)


@contextmanager
def worker_here(settings):
    """A real worker in this process, for a test to step."""
    identity = Identity(settings)
    with open_worker(settings, identity, prepare(settings, identity), worker_id(settings, 1), bool, Stats()) as worker:
        yield worker
