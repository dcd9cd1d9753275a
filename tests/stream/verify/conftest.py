from contextlib import closing

import pytest

from firstseen.settings import Settings
from firstseen.stream.admin.verify import verify
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster


@pytest.fixture
def report(pipeline):
    """Verify the pipeline in this process, with these settings beside its name, its topics and the key `id`."""

    def run(**given):
        own = {"name": pipeline.name, "brokers": pipeline.brokers, "input": pipeline.input, "output": pipeline.output}
        settings = Settings(**own | {"key": "id"} | given)
        with closing(KafkaCluster(Clients(settings))) as cluster:
            return verify(settings, cluster, listed=100)

    return run
