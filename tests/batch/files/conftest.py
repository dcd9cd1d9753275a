import io
import itertools
from contextlib import closing, nullcontext
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from firstseen.batch.engine.in_redis import RedisStorage
from firstseen.batch.engine.in_sqlite import SqliteStorage
from firstseen.batch.files import FileReader
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.pipe import Pipe, Saving
from firstseen.settings import Settings


class Outcome(NamedTuple):
    output: bytes
    summary: SimpleNamespace


@pytest.fixture(scope="session")
def pipe(tmp_path_factory):
    """Run the pipe in this process over files that hold these contents."""
    folder, numbers = tmp_path_factory.mktemp("inputs"), itertools.count()

    def run(*contents, suffix="", side_files=None, output=None, state=None, **settings):
        saving = {name: settings.pop(name) for name in ("deleted", "confirmed", "dry_run") if name in settings}
        options = {name: settings.pop(name) for name in ReadOptions.__annotations__ if name in settings}
        paths = [folder / f"{next(numbers)}{suffix}" for _ in contents]
        for path, content in zip(paths, contents):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        reader = FileReader(paths, Settings(**{"window": "forever"} | settings), **options)
        storage = RedisStorage(reader.settings, "pipe") if "redis" in settings else state and SqliteStorage(state)
        with closing(storage) if storage else nullcontext():
            job = Pipe(reader, side_files, storage and Saving(storage, **saving))
            job.run(output or (output := io.BytesIO()))
        written = output.getvalue() if isinstance(output, io.BytesIO) else output.read_bytes()
        return Outcome(written, SimpleNamespace(**job.report()))

    return run


@pytest.fixture(params=[7, 2**18], ids=["small blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("firstseen.batch.files.source.BLOCK_BYTES", request.param)
