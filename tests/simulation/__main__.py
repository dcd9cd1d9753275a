"""Run many seeds of the simulation, or replay one."""

import argparse
import sys
from collections import Counter

from tests.simulation.run import VARIANTS, report, simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many runs of each variant")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--variant", choices=VARIANTS, help="only this store, or mode `changes`")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run this seed, and print all that happens")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds) if options.replay is None else [options.replay]
    failed = 0
    for variant in [options.variant] if options.variant else VARIANTS:
        totals, breaches = Counter(), Counter()
        for seed in seeds:
            outcome = simulate(seed, variant)
            totals += outcome.counts
            breaches.update({kind for kind, _ in outcome.breaches})
            if options.replay is not None:
                print(*outcome.trace, sep="\n")
            if outcome.breaches:
                failed += 1
                print(report(seed, variant, outcome), flush=True)
        print(
            f"{variant}: {len(seeds):,} runs, {totals['sent']:,} records, {totals['faults']:,} faults, "
            f"{totals['restores']:,} restores; runs that failed: {dict(sorted(breaches.items())) or 'none'}"
        )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
