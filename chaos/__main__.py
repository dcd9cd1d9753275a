"""`make chaos`."""

import json
import multiprocessing
import signal
import sys
import time
from dataclasses import asdict
from functools import partial

import click

from chaos.fault import FAULTS
from chaos.scenario import Row, Scenario, play
from chaos.stage import Variant
from firstseen.cli.printing import table
from testbed.errors import SetupError
from testbed.kafka import Kafka

VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("default"),
        Variant("changes", mode="changes"),
        Variant("compact", store="compact"),
        Variant("bloom", store="bloom"),
        Variant("sliding", sliding=True),
        Variant("best", best=True),
        Variant("kvrocks", kvrocks=True),
        Variant("textbook", textbook=True),
    )
}
MAIN_FAULTS = ("kill-worker", "kill-redis", "flush", "lost-replies")
TEXTBOOK_FAULTS = ("kill-worker", "kill-redis", "flush")
_HEADER = ("Fault", "Variant", "Records", "Lost", "Repeated", "Seconds to recover")


def choose(faults: tuple[str, ...], variants: tuple[str, ...]) -> list[tuple[str, str]]:
    """What is named runs in full. Otherwise the default variant meets every fault, and the others the main ones.

    Kvrocks needs installing, so it runs only when named.
    """
    pairs = []
    for variant in variants or [name for name in VARIANTS if not VARIANTS[name].kvrocks]:
        usual = FAULTS if variants or variant == "default" else MAIN_FAULTS
        pairs += [(name, variant) for name in faults or usual if variant != "textbook" or name in TEXTBOOK_FAULTS]
    if not pairs:
        raise click.UsageError(f"The textbook recipe runs only under {', '.join(TEXTBOOK_FAULTS)}.")
    if not (pairs := [(name, variant) for name, variant in pairs if FAULTS[name].applies_to(VARIANTS[variant])]):
        raise click.UsageError("Those faults need another server. Add or leave out --variant kvrocks.")
    return list(dict.fromkeys(pairs))


def play_all(scenarios: list[Scenario], brokers: str, jobs: int) -> list[Row]:
    rows = {}
    slow_first = sorted(scenarios, key=lambda scenario: not FAULTS[scenario.fault].slow)
    # On Ctrl-C the pool ends its processes, and their janitors stop what those had started.
    spawn, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with spawn.Pool(jobs, signal.signal, deaf, maxtasksperchild=1) as pool:
        for row in pool.imap_unordered(partial(play, brokers=brokers), slow_first):
            rows[row.scenario] = row
            outcome = f"FAILED: {row.failure}\n{row.log}" if row.failure else row.evidence
            name = f"{row.scenario.fault}, {row.scenario.variant.name}"
            click.echo(f"[{len(rows)}/{len(scenarios)}] {name}: {outcome}", err=True)
    return [rows[scenario] for scenario in scenarios]


def render(rows: list[Row], form: str) -> str:
    if form == "json":
        return json.dumps([asdict(row) for row in rows])
    body = []
    for row in rows:
        title = FAULTS[row.scenario.fault].title + (" (FAILED)" if row.failure else "")
        counts = (row.counts.lost, row.counts.repeated) if row.counts else (None, None)
        body.append((title, row.scenario.variant.name, row.records, *counts, row.seconds))
    if form == "text":
        return table(_HEADER, [(title.replace("`", ""), *rest) for title, *rest in body])
    lines = [_HEADER, ["---"] * 2 + ["---:"] * 4, *([table([], [[cell]]) for cell in cells] for cells in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@click.command(epilog=f"\b\nFaults:\n{table([], [(name, it.title.replace('`', '')) for name, it in FAULTS.items()])}")
@click.option("--fault", "faults", multiple=True, type=click.Choice(list(FAULTS)), metavar="NAME", help="Only these.")
@click.option(
    "--variant", "variants", multiple=True, type=click.Choice(list(VARIANTS)), help="These, under all faults."
)
@click.option("--records", type=click.IntRange(1000), default=30_000, show_default=True, help="The least for a row.")
@click.option("--jobs", type=click.IntRange(1), default=3, show_default=True, help="How many rows run at once.")
@click.option("--seed", default=0, show_default=True, help="Of the records. The faults' timing is left to chance.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text", show_default=True)
def main(faults: tuple[str, ...], variants: tuple[str, ...], records: int, jobs: int, seed: int, form: str) -> None:
    """Inject faults into three workers on real servers, and count the lost and repeated records.

    Seconds to recover run from the fault, or from its end where it is held on purpose, until every partition has
    committed a newer record. A row fails if its fault does not bite, if firstseen loses, repeats or alters a record,
    or if `firstseen verify` disagrees with the count. A record that the fault itself skips or removes from the input
    before it is committed is not owed, nor is a copy already dropped in its favour. Every later copy is.
    """
    began = time.monotonic()
    scenarios = [Scenario(name, VARIANTS[variant], records, seed) for name, variant in choose(faults, variants)]
    try:
        with Kafka() as kafka:
            rows = play_all(scenarios, kafka.brokers, min(jobs, len(scenarios)))
    except SetupError as error:
        sys.exit(str(error))
    click.echo(render(rows, form))
    failed, sent = sum(bool(row.failure) for row in rows), sum(row.records for row in rows)
    click.echo(f"{len(rows)} rows, {failed} failed, {sent:,} records, {time.monotonic() - began:.0f} s.", err=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
