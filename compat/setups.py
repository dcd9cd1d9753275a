"""What is varied. Each setup differs from the usual one in one thing."""

import re
import subprocess
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from testbed.errors import SetupError
from testbed.install import conda_package
from testbed.kafka import Kafka
from testbed.other_kafkas import OLDEST_SUPPORTED, ZooKeeperKafka
from testbed.redis import Redis, Redis8, Valkey

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON, NEWEST_PYTHON = PROJECT["requires-python"].removeprefix(">="), "3.15"


def floors() -> list[str]:
    """Every requirement that has a lowest version, pinned to it."""
    requirements = [*PROJECT["dependencies"], *(r for each in PROJECT["optional-dependencies"].values() for r in each)]
    found = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement) for requirement in requirements)
    return [f"{match[1]}=={match[2]}" for match in found if match]


def installed(version: str, directory: Path, *, lowest: bool = False) -> str:
    """Install firstseen for this Python as a user would, and return the interpreter."""
    python, pins = directory / "bin/python", directory / "pins.txt"
    subprocess.run([conda_package("python", version) / "bin/python", "-m", "venv", directory], check=True)
    pins.write_text("\n".join(floors() if lowest else ()))
    extras = f"[{','.join(PROJECT['optional-dependencies'].keys() - {'dev'})}]" if lowest else ""
    command = [python, "-I", "-m", "pip", "install", "--quiet", "--no-compile", "-c", pins, f"{ROOT}{extras}"]
    pip = subprocess.run(command, capture_output=True, text=True)
    if pip.returncode:
        raise SetupError(f"pip could not install firstseen:\n{pip.stderr[-2000:]}")
    return str(python)


@dataclass(frozen=True)
class Setup:
    kafka: Callable[[], Any] = Kafka
    redis: Callable[[], Redis] = Redis
    python: Callable[[Path], str] = lambda directory: sys.executable


SETUPS = {
    "usual": Setup(),
    "kafka-2.8": Setup(kafka=partial(ZooKeeperKafka, OLDEST_SUPPORTED)),
    "kafka-3.9": Setup(kafka=partial(Kafka, version="3.9.1")),
    "redis-8": Setup(redis=Redis8),
    "valkey": Setup(redis=Valkey),
    f"python-{OLDEST_PYTHON}": Setup(python=partial(installed, OLDEST_PYTHON)),
    f"python-{NEWEST_PYTHON}": Setup(python=partial(installed, NEWEST_PYTHON)),
    "lowest-libraries": Setup(python=partial(installed, OLDEST_PYTHON, lowest=True)),
}
