"""`make compat`. It exits with 1 unless every setup loses and repeats nothing."""

import argparse
import sys
from contextlib import ExitStack

from compat.job import run_job
from compat.setups import SETUPS, Setup
from testbed.errors import SetupError
from testbed.process import scratch_directory
from testbed.topics import Topics


def attempt(setup: Setup, count: int) -> tuple[bool, str]:
    with ExitStack() as stack:
        try:
            python = setup.python(stack.enter_context(scratch_directory("venv")))
            kafka, redis = stack.enter_context(setup.kafka()), stack.enter_context(setup.redis())
            server = redis.call("INFO", "server")
            lost, repeated = run_job(Topics(kafka.config), redis, python, count)
        except (SetupError, ChildProcessError, TimeoutError) as error:
            return False, "\n".join([f"failed: {error}", *getattr(error, "__notes__", ())])
    store = f"Valkey {server['valkey_version']}" if "valkey_version" in server else f"Redis {server['redis_version']}"
    return not (lost or repeated), f"{lost} lost, {repeated} repeated, on {store}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m compat", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SETUP", help=f"By default all of: {', '.join(SETUPS)}.")
    parser.add_argument("--records", type=int, default=15_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - SETUPS.keys():
        parser.error(f"there is no setup {min(unknown)}")
    failures = 0
    for name in arguments.names or SETUPS:
        passed, said = attempt(SETUPS[name], arguments.records)
        print(f"{name:18}{said}", flush=True)
        failures += not passed
    sys.exit(1 if failures else 0)


main()
