from contextlib import closing

import pytest

from firstseen.errors import SettingsError
from firstseen.settings import Settings
from firstseen.stream.admin.reset import internal_topics
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from testbed.command import firstseen


def test_reset_deletes_nothing_until_it_has_the_right_name_and_a_redis(pipeline, operator, redis):
    pipeline.send({"id": 1})
    pipeline.run("--key", "id")
    misspelt = firstseen("reset", "--name", f"{pipeline.name}x", "--brokers", pipeline.brokers, "--yes")
    assert misspelt.returncode == 1
    assert f"Did you mean --name {pipeline.name}?" in misspelt.stderr

    settings = Settings(name=pipeline.name, brokers=pipeline.brokers)
    with closing(KafkaCluster(Clients(settings))) as cluster, pytest.raises(SettingsError, match=redis.address):
        internal_topics(settings, cluster)

    assert len(operator.json("reset", "--yes")["topics"]) == 3
    assert redis.call("DBSIZE") == 0
