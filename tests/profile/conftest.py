import json

import pytest
from click.testing import CliRunner

from firstseen.cli.main import main


@pytest.fixture
def invoke(monkeypatch):
    """Run `firstseen profile` in this process."""
    monkeypatch.setattr("firstseen.logs.configure", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    return lambda *args: CliRunner().invoke(main, ["profile", *map(str, args)], catch_exceptions=False)


@pytest.fixture
def profile(invoke):
    def run(*args):
        result = invoke(*args, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture
def lines(tmp_path):
    def write(rows, name="events.jsonl"):
        path = tmp_path / name
        path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
        return path

    return write
