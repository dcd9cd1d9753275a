"""`firstseen verify`."""

import sys
from contextlib import closing

import click

from firstseen.cli.conflicts import describe_conflicts
from firstseen.cli.options import all_but, json_option, pipelines_options
from firstseen.cli.printing import print_json, progress, say, table
from firstseen.errors import SettingsError
from firstseen.logs import a_few
from firstseen.settings import Settings
from firstseen.settings.model import flag_of
from firstseen.stream.admin.pipeline import open_pipeline
from firstseen.stream.admin.verify import DOUBTS, KINDS, Report, verify
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster

_OPTIONAL = ("dead_letters", "duplicates", "conflicts", "on_duplicate", "on_conflict")


@click.command()
@pipelines_options(*all_but("start", "warm_up", "redis", "redis_memory"))
@click.option(
    "--limit", type=click.IntRange(0), default=20, metavar="N", help="List up to N findings of each kind. Default 20."
)
@json_option
def command(pipelines: list[Settings], limit: int, as_json: bool) -> None:
    """Compare input and output for lost, repeated and altered records, and exit with 1 if there are any.

    Give it the settings of `run`, or just --name. It only reads, needs no Redis, and may run beside the workers.

    \b
    firstseen verify --input orders.raw --output orders --key event_id --window 1h
    """
    found = 0
    for given, settings in [(given, _completed(given)) for given in pipelines]:
        with closing(KafkaCluster(Clients(settings))) as cluster:
            cluster.connect()
            with progress(f"Reading the topics of {settings.pipeline}", None) as advance:
                report = verify(settings, cluster, limit, advance)
        if report.counts.total() and settings is given and given.model_fields_set.isdisjoint(_OPTIONAL):
            flags = ", ".join(map(flag_of, _OPTIONAL))
            report.notes.append(f"If the workers run with any of {flags}, give the same here, or just --name.")
        if report.conflicts:
            report.notes.append(describe_conflicts(settings, report.conflicts))
        (_print_json if as_json else _print_text)(report)
        found += report.counts.total()
    sys.exit(1 if found else 0)


def _completed(settings: Settings) -> Settings:
    if settings.input or settings.input_regex:
        settings.require_pipeline()
        return settings
    with open_pipeline(settings) as pipeline:
        if why := pipeline.cannot_identify:
            raise SettingsError(f"A record of {settings.pipeline} cannot be verified, because {why}.")
        return pipeline.settings


def _print_json(report: Report) -> None:
    totals = {name: getattr(report, name) for name in ("pipeline", "input_records", "output_records", "conflicts")}
    details = {name: getattr(report, name) for name in ("findings", "unjudged", "timestamps_stood_in", "notes")}
    print_json(totals | {kind: report.counts[kind] for kind in KINDS} | details)


def _print_text(report: Report) -> None:
    say(f"{report.pipeline}: {report.input_records:,} input records, {report.output_records:,} output records")
    say(table([], [("", report.counts[kind], kind) for kind in KINDS]))
    if report.findings:
        findings = sorted(report.findings, key=lambda finding: KINDS.index(finding.kind))
        rows = [(each.kind, each.input, each.output, each.detail) for each in findings]
        say("\n" + table(["Finding", "Input", "Output", "Why"], rows))
    if unlisted := report.counts.total() - len(report.findings):
        say(f"{unlisted:,} more are not listed. Raise --limit to see them.")
    if report.unjudged:
        say("\nNot judged:\n" + table([], [("", count, DOUBTS[name]) for name, count in report.unjudged.items()]))
    notes = list(report.notes)
    if report.timestamps_stood_in:
        notes.append(
            f"Kafka timestamps stood in for arrival times in {a_few(report.timestamps_stood_in)}. A copy that "
            "arrived more than a window late under its old timestamp is outside the promise, but may count as repeated."
        )
    if notes:
        say("\n" + "\n".join(notes))
