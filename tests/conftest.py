"""Real servers for every test that asks for them."""

import secrets
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from testbed.pipeline import Pipeline
from testbed.redis import Redis
from testbed.releases import RELEASES, released_source
from testbed.sharing import SharedKafka, borrow
from testbed.topics import Topics

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

KAFKA_PATH = pytest.StashKey[str]()


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and the commands that tests send Ctrl-C to would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The broker belongs to the process that outlives all the others: under xdist, the controller.
    if hasattr(config, "workerinput"):
        config.stash[KAFKA_PATH] = config.workerinput["kafka_path"]
    else:
        shared = SharedKafka().__enter__()
        config.add_cleanup(shared.close)
        config.stash[KAFKA_PATH] = shared.path


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["kafka_path"] = node.config.stash[KAFKA_PATH]


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """The one broker that all tests share, as `.brokers` and `.config`. A test that harms a broker starts its own."""
    return borrow(pytestconfig.stash[KAFKA_PATH])


@pytest.fixture(scope="session")
def topics(kafka):
    return Topics(kafka.config)


@pytest.fixture(scope="session")
def release_0_2():
    """The environment that runs release 0.2.0."""
    try:
        return {"PYTHONPATH": str(released_source(RELEASES["0.2.0"]))}
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this clone lacks release 0.2.0")


@pytest.fixture
def redis():
    """A server for this test alone."""
    with Redis() as server:
        yield server


@pytest.fixture
def name():
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def pipeline(name, topics, redis):
    with Pipeline(name, topics, redis.url) as pipeline:
        yield pipeline
        for command in pipeline.commands:
            print(command.output)  # Shown if the test failed.
