import io
import itertools
from typing import NamedTuple

import pytest

from firstseen.files import FileReader
from firstseen.files.options import ReadOptions
from firstseen.files.pipe import Pipe, Summary
from firstseen.settings import Settings


class Outcome(NamedTuple):
    output: bytes
    summary: Summary


@pytest.fixture(scope="session")
def pipe(tmp_path_factory):
    """Run the pipe in this process over files that hold these contents."""
    folder, numbers = tmp_path_factory.mktemp("inputs"), itertools.count()

    def run(*contents, suffix="", keep_last=False, side_files=None, output=None, **settings):
        options = {name: settings.pop(name) for name in ReadOptions.__annotations__ if name in settings}
        paths = [folder / f"{next(numbers)}{suffix}" for _ in contents]
        for path, content in zip(paths, contents):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        reader = FileReader(paths, Settings(**{"window": "forever"} | settings), **options)
        job = Pipe(reader, keep_last=keep_last, use_redis="redis" in settings, side_files=side_files)
        job.run(output or (output := io.BytesIO()))
        return Outcome(output.getvalue() if isinstance(output, io.BytesIO) else output.read_bytes(), job.summary)

    return run


@pytest.fixture(params=[7, 2**18], ids=["small blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("firstseen.files.source.BLOCK_BYTES", request.param)
