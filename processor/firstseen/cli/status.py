"""`firstseen status`."""

import math
import sys
from contextlib import ExitStack
from dataclasses import astuple

import click

from firstseen.cli.options import IN_REDIS, json_option, pipelines_options
from firstseen.cli.printing import format_bytes, format_time, print_json, safe, say, table
from firstseen.errors import SettingsError, Unavailable
from firstseen.logs import a_few
from firstseen.settings import Settings, format_duration, parse_duration
from firstseen.stream.admin.pipeline import only_locating, open_pipeline
from firstseen.stream.admin.status import RedisState, Report, watch

_MOST_ROWS = 20


@click.command("status")
@click.option("--watch", "watching", is_flag=True, help="Report again and again, until Ctrl-C.")
@click.option("--interval", metavar="DURATION", default="2s", show_default=True, help="Measure rates over this long.")
@json_option
@pipelines_options(*IN_REDIS)
def command(watching: bool, interval: str, as_json: bool, pipelines: list[Settings]) -> None:
    """Show a pipeline's workers, lag and rates, and the state of its Redis.

    The exit status is 1 if it lists a problem, such as that no worker is running. With --json it prints a line for
    each pipeline.
    """
    try:
        interval_s = min(parse_duration(interval) / 1000, 86_400)
    except ValueError as error:
        raise SettingsError(f"--interval: {error}.") from None
    with ExitStack() as stack:
        opened = [stack.enter_context(open_pipeline(only_locating(settings))) for settings in pipelines]
        try:
            for reports in watch(opened, interval_s):
                if isinstance(reports, Unavailable) and not watching:
                    raise reports
                if watching and not as_json:
                    click.clear()
                if isinstance(reports, Unavailable):
                    print_json({"error": str(reports)}) if as_json else say(f"{reports}\n")
                    continue
                for pipeline, report in zip(opened, reports):
                    gap = "\n" * (watching or report is not reports[-1])
                    print_json(report) if as_json else say(_describe(pipeline.settings, report) + gap)
                if not watching:
                    sys.exit(1 if any(report.problems for report in reports) else 0)
        except KeyboardInterrupt:
            if not watching:
                raise


def _describe(settings: Settings, report: Report) -> str:
    rates = report.rates
    inputs = a_few(settings.input) or settings.input_regex
    age = format_duration(report.horizon_age_ms // 1000 * 1000)
    read, duplicates = sum(each.read for each in report.topics), sum(each.duplicate for each in report.topics)
    summary = [
        ("Pipeline", f"{report.pipeline}: {inputs} -> {settings.output}, window {format_duration(settings.window)}"),
        ("Time", format_time(report.time // 1000 * 1000)),
        ("Workers", f"{len(report.workers)}"),
        ("Lag", f"{report.lag:,} offsets; last caught up {age} ago"),
        ("Offsets/s", f"{rates.arriving:,.0f} in, {rates.decided:,.0f} committed, {rates.published:,.0f} out"),
        ("Records", f"{read:,} read, of which {duplicates:,} duplicates, of which {report.conflicts:,} conflicts"),
        ("Redis", _redis(report.redis)),
    ]
    hosts = {partition: worker.host for worker in report.workers for partition in worker.partitions}
    rows = [
        (name, each.decided, each.end, each.lag, hosts.get(name))
        for each in sorted(report.partitions, key=lambda each: -(math.inf if each.lag is None else each.lag))[
            :_MOST_ROWS
        ]
        for name in [f"{each.topic}:{each.partition}"]
    ]
    parts = [table((), summary)]
    if report.workers:
        workers = [(worker.id, worker.host, len(worker.partitions)) for worker in report.workers]
        parts.append(table(("Worker", "Host", "Partitions"), workers))
    if report.standbys:
        standbys = [(each.id, each.host, "; ".join(each.changes)) for each in report.standbys]
        parts.append(table(("Standing by", "Host", "To take over with"), standbys))
    if len(report.topics) > 1:
        topics = sorted(report.topics, key=lambda each: (-each.lag, -each.read))[:_MOST_ROWS]
        header = (
            "Topic",
            "Lag",
            "In/s",
            "Committed/s",
            "Read",
            "Duplicates",
            "Conflicts",
            "Keyless",
            "Excluded",
            "Too late",
        )
        parts.append(table(header, map(astuple, topics)) + _omitted(len(report.topics) - len(topics)))
    parts.append(table(("Partition", "Committed", "End", "Lag", "Host"), rows))
    parts[-1] += _omitted(len(report.partitions) - len(rows))
    parts += [f"Note: {safe(note)}" for note in report.notes]
    if report.problems:
        parts.append("\n".join(f"Problem: {safe(problem)}" for problem in report.problems))
    return "\n\n".join(parts)


def _omitted(count: int) -> str:
    return f"\nand {count:,} more with no greater lag, which --json lists" if count else ""


def _redis(redis: RedisState) -> str:
    if redis.state == "unreachable":
        return redis.state
    facts = [f"{redis.state} at {redis.server}" + (f", because {redis.detail}" if redis.detail else "")]
    if redis.used_bytes is not None:
        limit = f" of {format_bytes(redis.max_bytes)}" if redis.max_bytes else ""
        facts += [f"{format_bytes(redis.used_bytes)}{limit} used", f"{redis.policy}, {redis.evicted:,} keys evicted"]
    return "; ".join(facts)
