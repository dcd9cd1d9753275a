"""Claims made under the window `forever` are freed once the window is finite."""

import pytest

from tests.stream.stores.driver import Driver, claims, many


def sweep(store):
    return store.store.empty(store.epoch, lambda: None)


@pytest.mark.parametrize("kind", ["exact", "compact"])
def test_a_sweep_is_needed_until_one_ends_and_spares_other_pipelines(drive, kind, server):
    old, neighbour = (drive("exact", server, window="forever") for _ in range(2))
    records = many(range(2500))
    old.commit(*records)
    neighbour.commit(*records[:5])

    new = Driver(server, kind, old.namespace)
    new.begin()  # and this restorer dies
    assert new.begin().has_leftovers
    assert sweep(new)
    new.store.load(new.epoch, [claims(records[:3])])
    new.store.finish(new.epoch, {}, 0)

    assert len(new.names()) <= (3 if kind == "exact" else 6)
    assert set(new.judge(*many(range(5)))) == {0, 1, 2}
    assert len(neighbour.names()) == 5
    assert not new.begin().has_leftovers
    new.store.close()


@pytest.mark.parametrize("server", ["single", "cluster"], indirect=True)  # Kvrocks has no ACLs
def test_a_user_who_may_not_scan_still_restores(drive, server):
    old = drive("exact", server, window="forever")
    old.commit(*many("abc"))
    new = Driver(server, "exact", old.namespace, redis=server.add_user("no-scan", "~* +@all -scan"))
    new.begin()
    assert not sweep(new)
    new.store.finish(new.epoch, {}, 0)
    assert new.store.status().ready
    new.store.close()
