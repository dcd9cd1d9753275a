import pytest

from firstseen.errors import FirstseenError, SettingsError
from testbed.cluster import Cluster


@pytest.fixture
def nightly(pipe, redis):
    def run(rows, **options):
        output, _ = pipe(
            "id,v\n" + "\n".join(rows.split()), **{"format": "csv", "key": "id"} | options, redis=redis.url, name="n"
        )
        return " ".join(output.decode().split()[1:])

    return run


def test_only_what_is_new(nightly, redis):
    assert nightly("a,1 settings,1 a,2") == "a,1 settings,1"
    assert nightly("a,1 b,1 settings,1") == "b,1"
    assert nightly("b,1") == ""
    assert [key[:7] for key in redis.client().keys("*")] == [b"n:pipe:"] * 4


def test_only_what_has_changed(nightly):
    options = {"mode": "changes", "keep": "last"}
    assert nightly("a,0 a,1 b,1", **options) == "a,1 b,1"
    assert nightly("a,0 a,1 b,2", **options) == "b,2"
    assert nightly("a,1 b,1", **options) == "b,1"


def test_every_claim_of_a_key_is_saved(nightly, redis):
    options = {"time": "v", "window": "10s"}
    assert nightly("a,100 a,0", **options) == "a,100 a,0"
    assert nightly("a,50 a,105 a,9", **options) == "a,50"
    assert nightly("a,1 a,55 a,91 a,10", **options) == "a,10"
    assert {redis.call("PTTL", key) for key in redis.client().keys("*")} == {-1}


def test_claims_made_by_the_clock_expire(nightly, redis):
    assert (nightly("a,1", window="1h"), nightly("a,1", window="1h")) == ("a,1", "")
    assert 3_500_000 < redis.call("PTTL", *redis.client().keys("*:a")) <= 3_720_000


def test_a_failed_run_saves_nothing(nightly, monkeypatch):
    monkeypatch.setattr("firstseen.files.source.BLOCK_BYTES", 4)
    with pytest.raises(FirstseenError, match="quote"):
        nightly('a,1 b,"')
    assert nightly("a,1 b,1") == "a,1 b,1"


def test_a_changed_key_is_refused(nightly):
    nightly("a,1")
    with pytest.raises(SettingsError, match=r'key was \["id"\].*another --name'):
        nightly("a,1", key="v")


def test_on_a_cluster(pipe):
    lines = [f"{number}\n" for number in range(2500)]
    with Cluster() as cluster:
        assert pipe("".join(lines[1:]), redis=cluster.url, name="n").summary.kept == 2499
        assert pipe("".join(lines), redis=cluster.url, name="n").output == b"0\n"
