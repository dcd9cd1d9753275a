from itertools import islice

import pytest

from firstseen.batch.archive.adding import add
from firstseen.batch.archive.getting import check, content
from firstseen.batch.archive.removing import remove
from firstseen.batch.archive.store import open_store
from testbed.exports import export


class Archive:
    """A store, used from this process."""

    def __init__(self, folder):
        self.path, self.input = folder / "store", folder / "input"

    def add(self, name, data):
        self.input.write_bytes(data)
        with open_store(self.path, "add") as store, self.input.open("rb") as file:
            return add(store, name, file)

    def get(self, name):
        with open_store(self.path, "read") as store:
            return b"".join(content(store, name))

    def remove(self, *names):
        with open_store(self.path, "remove") as store:
            return remove(store, names)

    def damaged(self):
        with open_store(self.path, "read") as store:
            return check(store).damaged

    def parts(self, directory="*"):
        return sorted(self.path.glob(f"{directory}/*"))

    def size(self):
        return sum(path.stat().st_size for path in self.parts())


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)


@pytest.fixture(scope="session")
def days():
    """Three days of an export of 2.3 MB."""
    return [b"".join(islice(export(day), 20_000)) for day in range(3)]


@pytest.fixture
def small_parts(monkeypatch):
    """Give a small file many segments, packs and runs of the index."""
    monkeypatch.setattr("firstseen.batch.archive.chunking._BLOCK_BYTES", 100_000)
    monkeypatch.setattr("firstseen.batch.archive.chunking._SEGMENT_BYTES", 500_000)
    monkeypatch.setattr("firstseen.batch.archive.adding.PACK_BYTES", 200_000)
    monkeypatch.setattr("firstseen.batch.archive.index._RUN_ENTRIES", 2_000)
