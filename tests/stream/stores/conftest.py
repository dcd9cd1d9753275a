"""One server, one Cluster and one Kvrocks for the whole folder. Each test has a namespace of its own on them."""

import pytest

from testbed.cluster import Cluster
from testbed.kvrocks import Kvrocks
from testbed.redis import Redis
from tests.stream.stores.driver import Driver


@pytest.fixture(scope="package")
def single():
    with Redis() as server:
        yield server


@pytest.fixture(scope="package")
def cluster():
    with Cluster() as servers:
        yield servers


@pytest.fixture(scope="package")
def kvrocks():
    with Kvrocks() as server:
        yield server


@pytest.fixture(params=["single", "cluster", "kvrocks"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def drive(single):
    """Opens a store, by default on the single server, with its first epoch ready."""
    drivers = []

    def opening(kind, server=single, **settings):
        drivers.append(Driver(server, kind, **settings))
        drivers[-1].restore()
        return drivers[-1]

    yield opening
    for driver in drivers:
        driver.store.close()
