"""Installs whichever of the named programs are missing: `python3 -m testbed.install java maven redis`.

It asks first on a terminal. It runs before the virtual environment exists, so it imports only the standard library.
"""

import argparse
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from testbed.cache import cached
from testbed.errors import SetupError
from testbed.programs import PROGRAMS, find

APT_SCRIPT = Path(__file__).with_name("apt-install.sh")


def install(names: list[str]) -> None:
    missing = [name for name in names if not find(name)]
    conda = _find_conda()
    from_conda = [name for name in missing if conda and PROGRAMS[name].conda]
    from_system = [name for name in missing if name not in from_conda and PROGRAMS[name].apt]

    for name in from_conda:
        _from_conda(conda, name)
    if from_system and shutil.which("apt-get"):
        _from_apt(from_system)
    elif from_system and shutil.which("brew"):
        _from_brew(from_system)

    if left := [name for name in missing if not find(name)]:
        raise SetupError("\n".join(map(_remedy, left)))


def _remedy(name: str) -> str:
    program = PROGRAMS[name]
    remedy = f"{program.title} is still missing. Install it so that `{program.command}` is on PATH"
    if program.conda:
        remedy += ", or install micromamba, which can fetch it from conda-forge"
    return f"{remedy}, then try again."


def _confirm(names: list[str], source: str) -> None:
    titles = ", ".join(PROGRAMS[name].title for name in names)
    if not sys.stdin.isatty():
        print(f"Installing with {source}: {titles}", flush=True)
    elif input(f"Missing: {titles}. Install with {source}? [y/N] ").strip().lower() not in ("y", "yes"):
        raise SetupError("\n".join(map(_remedy, names)))


def conda_package(name: str, version: str) -> Path:
    """Return the prefix of one version of a package from conda-forge, which goes into the cache directory."""
    remedy = f"Could not fetch {name} {version} from conda-forge. Install micromamba, and check the network."
    return cached(f"{name}-{version}", partial(_create_prefix, f"{name}={version}", remedy))


def _find_conda() -> str | None:
    return next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)


def _create_prefix(package: str, remedy: str, prefix: Path) -> None:
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", prefix]
    if not (conda := _find_conda()) or subprocess.run([conda, "create", *options, package]).returncode:
        raise SetupError(remedy)


def _from_conda(conda: str, name: str) -> None:
    _confirm([name], Path(conda).name)
    cached(name, partial(_create_prefix, PROGRAMS[name].conda, _remedy(name)))


def _from_apt(names: list[str]) -> None:
    _confirm(names, "apt")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if sudo and not shutil.which("sudo"):
        raise SetupError(f"apt needs root. As root, run: sh {APT_SCRIPT} {' '.join(PROGRAMS[n].apt for n in names)}")
    subprocess.run([*sudo, "sh", APT_SCRIPT, *(PROGRAMS[name].apt for name in names)])


def _from_brew(names: list[str]) -> None:
    _confirm(names, "Homebrew")
    # Unlinked, since the formulae for Redis and Valkey claim the same file names. `find` looks in the kegs.
    subprocess.run(["brew", "install", "--skip-link", *(PROGRAMS[name].brew for name in names)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python3 -m testbed.install", description="Install missing programs.")
    parser.add_argument("names", nargs="+", choices=list(PROGRAMS))
    try:
        install(parser.parse_args().names)
    except SetupError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, EOFError):
        sys.exit("\nStopped.")
