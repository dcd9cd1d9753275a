from hypothesis import given
from hypothesis import strategies as st

from firstseen.model.claims import Candidates, Claim
from firstseen.settings import Settings
from firstseen.stores.memory import MemoryStore


class Stream:
    """Feeds a store whose clock the test moves. Claims are retained for 11 s."""

    def __init__(self, **settings):
        self.now = self.offset = 0
        self.store = MemoryStore(Settings(window="10s", grace="1s", **settings), clock=lambda: self.now)

    def judge(self, *records):
        """Return the time of each dropped record's original, by the record's index."""
        keys, times = [key for key, _ in records], [time for _, time in records]
        rows = [Claim(1, 0, self.offset + index, time, 0).row for index, time in enumerate(times)]
        self.offset += len(rows)
        verdicts = self.store.judge(Candidates(keys, rows, times, times, [b"on"] * len(rows)))
        return {index: Claim.of(row).time for index, row in verdicts.originals.items()}


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from([b"a", b"b"]), st.integers(-25, 25).map(lambda n: n * 2000)), max_size=8),
        max_size=10,
    )
)
def test_the_window_rule_in_any_order(batches):
    stream, kept = Stream(), []
    stream.now = 6  # The generations turn over half way.
    for batch in batches:
        stream.now += 1
        dropped = stream.judge(*batch)
        for index, (key, time) in enumerate(batch):
            near = [other for other_key, other in kept if other_key == key and abs(other - time) < 10_000]
            assert dropped.get(index) in (near or [None])
            if not near:
                kept.append((key, time))


def test_an_endless_stream_is_forgotten_but_never_early():
    for mode in ("first", "changes"):
        stream = Stream(mode=mode)
        for second in range(500):
            stream.now = second
            assert stream.judge((b"%d" % second, 0)) == {}
            if second >= 10:
                assert stream.judge((b"%d" % (second - 10), 1)) == {0: 0}
            assert len(stream.store) <= 33


def test_a_hot_keys_old_claims_go_and_one_that_is_met_stays():
    stream = Stream()
    stream.judge((b"hot", 0), (b"met", 0))
    for second in range(1, 60):
        stream.now = second
        assert stream.judge((b"met", 5), (b"hot", second * 10_000)) == {0: 0}
    assert stream.judge((b"hot", 5)) == {}


def test_a_redelivery_is_kept():
    stream = Stream()
    assert stream.judge((b"a", 0), (b"a", 0)) == {1: 0}
    stream.offset = 0
    assert stream.judge((b"a", 0), (b"a", 0)) == {1: 0}
