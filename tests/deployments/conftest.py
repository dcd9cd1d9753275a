import pytest

from tests.deployments.helpers import Traffic


@pytest.fixture
def traffic(pipeline):
    with Traffic(pipeline) as traffic:
        yield traffic
