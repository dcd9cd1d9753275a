import json
import logging

import pytest
from click.testing import CliRunner

from firstseen.cli.main import main
from firstseen.stream.journal.ledger import InternalTopics


class Operator:
    """Runs commands in this process, which spares each a second of start-up. It knows only the pipeline's name."""

    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __call__(self, *args, status=0):
        pipeline = self.pipeline
        known = ["--name", pipeline.name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
        return invoke(args[0], *known, *args[1:], status=status)

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).stdout)

    def keys(self, *args):
        return [each["key"] for each in self.json("keys", *args)["keys"]]

    def fate(self, offset, *args, partition=0):
        """A record's outcome, and the offsets of the kept records that the answer names."""
        fate = self.json("explain", "--at", f"{self.pipeline.input}:{partition}:{offset}", *args)
        return fate["outcome"], *(int(record["place"].rpartition(":")[2]) for record in fate["kept"])

    def feed(self, worker, *records):
        """Send records, and wait until the running worker has decided them."""
        pipeline, topics = self.pipeline, self.pipeline.topics
        pipeline.send(*records)
        # A new broker cannot answer for a group until one has joined, which a mark shows.
        worker.wait_until(lambda: topics.ends(InternalTopics.of(pipeline.name).marks)[0])
        ends = {number: end for number, end in topics.ends(pipeline.input).items() if end}
        worker.wait_until(lambda: ends.items() <= topics.committed(pipeline.name, pipeline.input).items())


def invoke(*args, status=0):
    logger = logging.getLogger("firstseen")
    before = logger.handlers[:], logger.level, logger.propagate
    try:
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    finally:
        logger.handlers[:], logger.level, logger.propagate = before
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def operator(pipeline):
    return Operator(pipeline)


@pytest.fixture
def command():
    return invoke
