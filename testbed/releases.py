"""The source of earlier releases, from this clone's history."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

from testbed.cache import cached

RELEASES = {"0.1.0": "eeb61e7", "0.2.0": "467f63d"}


def released_source(commit: str) -> Path:
    """The folder to put on PYTHONPATH. Raises CalledProcessError in a clone that lacks the commit."""

    def unpack(directory: Path) -> None:
        command = ["git", "archive", commit, "processor"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True)
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(directory, filter="data")

    return cached(f"release-{commit}", unpack) / "processor"
