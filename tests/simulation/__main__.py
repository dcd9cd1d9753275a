"""Run many seeds of the simulation, or replay one."""

import argparse
import itertools
import sys
import time
import traceback
from collections import Counter

from tests.simulation import faults
from tests.simulation.every_call import fail_every_call, run_failing
from tests.simulation.features import FEATURES
from tests.simulation.run import Outcome, simulate

_SEEDS_PER_SWEEP = 400  # so that about a quarter of a timed run goes to failing every call


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("features", nargs="*", help=f"that every run has, of: {', '.join(FEATURES)}")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--minutes", type=float, help="run for this long instead, and fail every call now and then")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--faults", nargs="+", choices=faults.ALL, metavar="FAULT", help="draw only from these")
    parser.add_argument("--every-call", action="store_true", help="fail each call of a short stream in turn")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run this seed, and print all that happens")
    parser.add_argument("--fail", nargs=2, metavar=("CALL", "WAY"), help="with --replay: the short stream's one fault")
    options = parser.parse_args()
    if unknown := [name for name in options.features if name not in FEATURES]:
        parser.error(f"there is no feature {unknown[0]}; --help lists them")
    return options


def runs(options):
    """Yield each outcome, with the arguments that replay it."""
    pinned, kinds = options.features, options.faults or faults.ALL
    narrowing = f" --faults {' '.join(kinds)}" if options.faults else ""
    if options.replay is not None:
        seeds = [options.replay]
    else:
        seeds = (
            itertools.count(options.first) if options.minutes else range(options.first, options.first + options.seeds)
        )
    for seed in seeds:
        replay = " ".join([*pinned, "--replay", str(seed)])
        if options.fail:
            yield run_failing(seed, pinned, (int(options.fail[0]), options.fail[1]))[0], " ".join(sys.argv[1:])
        elif options.every_call or (options.minutes and seed % _SEEDS_PER_SWEEP == _SEEDS_PER_SWEEP - 1):
            for failure, outcome in fail_every_call(seed, pinned):
                yield outcome, replay + failure
        else:
            try:
                outcome = simulate(seed, *pinned, kinds=kinds)
            except Exception:  # of a command, such as `verify`. A worker's are in the outcome.
                outcome = Outcome([("error", traceback.format_exc(-4))], [f"seed {seed}"], Counter())
            yield outcome, replay + narrowing


def main():
    options, totals, breaches = parse(), Counter(), Counter()
    deadline = time.monotonic() + 60 * (options.minutes or float("inf"))
    for outcome, arguments in runs(options):
        totals.update(outcome.counts, runs=1)
        breaches.update(outcome.kinds)
        if options.replay is not None:
            print(*outcome.trace, sep="\n")
        if outcome.breaches:
            print(outcome.trace[0].strip(), outcome.report(arguments), sep="\n", end="\n\n", flush=True)
        if time.monotonic() > deadline:
            break
    print(
        f"{totals['runs']:,} runs, {totals['sent']:,} records, {totals['faults']:,} faults, "
        f"{totals['restores']:,} restores; runs that failed: {dict(sorted(breaches.items())) or 'none'}"
    )
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
