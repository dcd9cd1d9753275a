import pytest

from tests.stream.deployments.helpers import Traffic


@pytest.fixture
def traffic(pipeline):
    with Traffic(pipeline) as traffic:
        yield traffic
