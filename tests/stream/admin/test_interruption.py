import json

import pytest


@pytest.mark.parametrize("args", [["status"], ["keys"], ["forget", "1"], ["purge", "--match", "*"], ["explain", "1"]])
def test_ctrl_c_is_told_from_trouble_by_its_status(args, command, monkeypatch):
    def interrupted(settings):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"firstseen.cli.{args[0]}.open_pipeline", interrupted)
    assert "Interrupted" in json.loads(command(*args, "--name", "orders", "--json", status=130).stdout)["error"]
