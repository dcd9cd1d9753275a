"""Finds the programs that the testbed runs. To need another, add it to PROGRAMS and to a list in the Makefile.

It is used before the virtual environment exists, so it imports only the standard library.
"""

import functools
import glob
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from testbed.cache import cache_directory
from testbed.errors import SetupError


@dataclass(frozen=True)
class Program:
    title: str
    command: str
    apt: str = ""
    brew: str = ""
    conda: str | None = None
    """For a program that some supported systems do not package. It goes into the cache directory."""
    version_args: tuple[str, ...] = ("--version",)
    major_min: int = 0
    directories: str = ""
    """A glob for where a system keeps the program off PATH."""


PYTHON = f"3.{sys.version_info.minor}"
PROGRAMS = {
    "venv": Program(
        "Python's venv module",
        sys.executable,
        apt=f"python{PYTHON}-venv",
        brew=f"python@{PYTHON}",
        version_args=("-m", "ensurepip", "--version"),
    ),
    "java": Program("Java 17 or later", "java", apt="default-jre-headless", brew="openjdk", major_min=17),
    "maven": Program("Maven", "mvn", apt="maven", brew="maven"),
    "redis": Program("Redis 7 or later", "redis-server", apt="redis-server", brew="redis", major_min=7),
    "valkey": Program("Valkey", "valkey-server", apt="valkey-server", brew="valkey", conda="valkey-server"),
    "kvrocks": Program("Apache Kvrocks", "kvrocks", conda="kvrocks"),
    "promtool": Program("Prometheus's promtool", "promtool", apt="prometheus", brew="prometheus"),
    "postgres": Program(
        "PostgreSQL", "postgres", apt="postgresql", brew="postgresql@17", directories="/usr/lib/postgresql/*/bin"
    ),
    "restic": Program("restic", "restic", apt="restic", brew="restic", version_args=("version",)),
    "borg": Program("BorgBackup", "borg", apt="borgbackup", brew="borgbackup"),
}


def _usable(program: Program, path: str) -> bool:
    # Run it, since macOS has a `java` on PATH that only says Java is missing.
    answer = subprocess.run([path, *program.version_args], capture_output=True, text=True)
    version = re.search(r"\d+", answer.stdout + answer.stderr)
    return answer.returncode == 0 and version is not None and int(version[0]) >= program.major_min


def find(name: str) -> str | None:
    program = PROGRAMS[name]
    places = [os.environ.get("PATH", os.defpath), *sorted(glob.glob(program.directories), reverse=True)]
    if brew := shutil.which("brew"):
        places.append(f"{Path(brew).parent.parent}/opt/{program.brew}/bin")  # Formulae that are not linked.
    if (cache_directory() / name / ".complete").exists():
        places.append(str(cache_directory() / name / "bin"))
    paths = (shutil.which(program.command, path=place) for place in places)
    return next((path for path in paths if path and _usable(program, path)), None)


@functools.cache
def locate(name: str) -> str:
    """Return the path of one of PROGRAMS."""
    if path := find(name):
        return path
    raise SetupError(f"{PROGRAMS[name].title} is not installed. Run: python3 -m testbed.install {name}")
