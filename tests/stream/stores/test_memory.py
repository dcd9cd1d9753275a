"""Bytes a key and false drops, measured as the benchmark measures them."""

import pytest

from benchmarks import memory
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.modes.store import bytes_needed
from firstseen.stream.stores.bloom_layout import layers_for
from tests.stream.stores.driver import W, claims, many, record


@pytest.mark.parametrize(
    ("kind", "keys", "most"),
    [("exact", 20_000, 230), ("changes", 20_000, 270), ("compact", 100_000, 45), ("bloom", 100_000, 5)],
)
def test_bytes_a_key_are_within_the_bound_and_near_the_estimate(kind, keys, most):
    with memory.new_server() as server:
        measured, estimated = memory.measure(server, kind, keys)
    assert measured <= most
    assert estimated == pytest.approx(measured, rel=0.2)


def test_sizes_are_estimated_without_a_server():
    def needed(**chosen):
        settings = Settings(key="id", window="1h", redis="redis://127.0.0.1:1", **chosen)
        return bytes_needed(settings, Identity(settings), 10**9, 36 * 10**9)

    assert needed() > 4 * needed(store="compact") > 32 * needed(store="bloom", expected_keys=10**9) > 0


def test_compact_finds_every_key_as_its_table_grows_and_shrinks(drive):
    store = drive("compact")
    for first in range(0, 6000, 500):
        assert store.judge(*many(range(first, first + 500))) == {}
    full = store.bytes_used()
    store.delete(*range(300, 6000))
    assert store.bytes_used() < full / 10
    assert store.judge(*many(range(6000))).keys() == set(range(300))


def test_compact_spreads_over_many_keys_that_expire_together(drive, server):
    store = drive("compact", server)
    store.expire_from_now_on()
    for first in range(0, 20_000, 2000):
        store.commit(*many(range(first, first + 2000)))
    client, names = server.client(), store.names()
    assert len(names) > 90
    assert max(map(client.hlen, names)) < 25
    expiries = {name: client.pexpiretime(name) for name in names}
    assert all(at == expiries[name[: name.rindex(b"t") + 1]] > 0 for name, at in expiries.items())


def test_small_bloom_generations_cost_little_however_many_keys_are_expected(drive):
    store = drive("bloom", expected_keys=10**9)
    store.restore(claims([record(number, 10 * W * number) for number in range(500)]))
    assert store.bytes_used() < 500 * 400


def test_bloom_keeps_no_exact_claim_after_the_commit_and_no_bit_before(drive):
    store = drive("bloom")
    store.judge(*many(range(100)))
    assert store.names() == {store.namespace + b"p0"}
    store.settle()
    assert store.names() == {store.namespace + b"f0"}


@pytest.mark.parametrize(("expected", "held"), [(5000, 5000), (100, 10_000)])
def test_bloom_keeps_its_rate_when_full_and_when_far_over(expected, held):
    with memory.new_server() as server:
        drops = memory.false_drops(server, expected, held, probes=10_000, error_rate=0.05)
    assert 0 < drops <= 0.05 * 10_000


def test_bloom_misses_no_key_in_any_layer(drive):
    store = drive("bloom", expected_keys=1, error_rate=1e-15)
    assert len(store.commit(*many(range(6000)))) == 6000
    assert store.kept(*many(range(6000), W)) == []


@pytest.mark.parametrize("error_rate", [0.5, 1e-3, 1e-6, 1e-9, 1e-15])
@pytest.mark.parametrize("expected", [1 / 48, 1, 10**6, 10**12])
def test_six_filters_with_every_layer_full_stay_within_the_rate(expected, error_rate):
    layers = layers_for(expected, error_rate)
    assert layers[-1].before + layers[-1].capacity >= 10**11
    assert 6 * sum(layer.capacity / (layer.pages * 256**layer.width) for layer in layers) <= error_rate
