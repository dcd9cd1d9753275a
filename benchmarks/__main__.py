"""`make bench` runs `peers`. `make bench ARGS=--help` lists the rest."""

from pathlib import Path

import click

from benchmarks import archives, backlog, failover, files, growth, latency, lines, soak, tables, throughput, upkeep
from benchmarks.contenders import CONTENDERS, ROUND_TRIPS_MS

records = click.option("--records", default=2_000_000, show_default=True)
runs = click.option("--runs", default=3, show_default=True, help="The median of this many is reported.")
round_trip = click.option(
    "--round-trip", type=click.Choice([0, *ROUND_TRIPS_MS]), multiple=True, default=ROUND_TRIPS_MS, show_default=True,
    help="Milliseconds to Kafka and back. Redis is 1 ms away, unless this is 0.",
)  # fmt: skip


def only(names):
    return click.option("--only", multiple=True, metavar="NAME,...", help=f"Some of: {', '.join(names)}.")


@click.group(invoke_without_command=True)
@click.pass_context
def main(context):
    """Run these on a quiet machine, and compare figures only within one run."""
    if context.invoked_subcommand is None:
        context.invoke(main.commands["peers"])


def suite(function, name, summary, *options):
    command = click.command(name, help=summary)(lambda **given: function(**given))
    for option in options:
        command = option(command)
    main.add_command(command)


suite(
    throughput.peers, "peers", "firstseen beside its peers.", records, runs,
    only(CONTENDERS), round_trip,
    click.option("--input", type=click.Choice(list(throughput.INPUTS)), default="orders", show_default=True),
    click.option("--chart", type=click.Path(path_type=Path), help="Draw the result into this SVG file."),
)  # fmt: skip
suite(
    throughput.workloads, "workloads", "Other keys, streams, modes and stores, in turns with `main`.", records, runs,
    click.option("--only", multiple=True, metavar="NAME,...", help="These beside `main`. A wrong name lists all."),
)  # fmt: skip
suite(growth.spread, "spread", "120 partitions, 200 topics and a Redis Cluster.", records, runs, round_trip)
suite(
    growth.growth, "growth", "Ten times the records and keys, and a capacity model.",
    click.option("--records", default=1_000_000, show_default=True, help="The smallest size."), runs,
)  # fmt: skip
suite(
    latency.latency, "latency", "From input to reader, at a steady rate.", runs, only(latency.QUICK_TO_COMMIT),
    round_trip, click.option("--rate", default=500, show_default=True, help="Records a second."),
    click.option("--warm-up-s", default=25, show_default=True),
    click.option("--seconds", default=20, show_default=True),
)  # fmt: skip
suite(upkeep.upkeep, "upkeep", "Idling, a restore, `verify`, `profile` and `rekey`.", records, round_trip)
suite(
    failover.failover, "failover", "The pause after Redis restarts from disk.",
    click.option("--records", default=[100_000, 1_000_000], multiple=True, show_default=True),
    click.option("--only", type=click.Choice(list(failover.KINDS)), multiple=True, default=list(failover.KINDS)),
)  # fmt: skip
suite(
    backlog.backlog, "backlog", "A backlog of many windows, in a Redis with room for a few.",
    click.option("--records", default=1_000_000, show_default=True),
    click.option("--windows", default=50, show_default=True),
    click.option("--room", default=5, show_default=True, help="For how many windows Redis has memory."),
    click.option("--store", type=click.Choice(["exact", "compact", "bloom"]), multiple=True),
    click.option("--workers", default=1, show_default=True),
)  # fmt: skip
suite(lines.lines, "pipe", "firstseen pipe beside awk.", click.option("--count", default=2_000_000), runs)
suite(
    files.files, "files", "pipe, normalize and expand beside DuckDB and the last release.",
    click.option("--rows", default=1_000_000, show_default=True), runs, only([*files.JOBS, *files.BESIDE_RELEASE]),
)  # fmt: skip
suite(
    soak.soak, "soak", "A worker's memory over a long run and a Redis outage.",
    click.option("--records", default=10_000_000),
    click.option("--large-records", default=3000),
    click.option("--outage-s", default=600),
)  # fmt: skip
suite(
    archives.archive, "archive", "firstseen archive beside restic and borg.",
    click.option("--megabytes", default=300, show_default=True, help="Needs five times this on disk."),
    click.option("--days", type=click.IntRange(2), default=3, show_default=True),
)  # fmt: skip
suite(
    tables.table, "table", "firstseen table beside hand-written SQL.",
    click.option("--rows", default=1_000_000, show_default=True), runs,
)  # fmt: skip

main()
