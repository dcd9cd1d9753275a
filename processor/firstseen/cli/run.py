"""`firstseen run`."""

import time
from functools import partial

import click

from firstseen.cli.conflicts import describe_conflicts
from firstseen.cli.options import EVERY, json_option, pipelines_options
from firstseen.cli.printing import print_json, say, table
from firstseen.identity import Identity
from firstseen.model.counts import VERDICTS, Stats
from firstseen.settings import Settings
from firstseen.stream.admin.check import require_workable
from firstseen.stream.running.monitor import Monitor
from firstseen.stream.running.relay import relaying_stderr
from firstseen.stream.running.stages import in_stages
from firstseen.stream.running.stalls import watching_stalls
from firstseen.stream.running.start import prepare
from firstseen.stream.running.supervisor import Supervisor

_MOST_TOPICS = 10


@click.command()
@pipelines_options(*EVERY)
@json_option
def command(pipelines: list[Settings], as_json: bool) -> None:
    """Publish the unique records of Kafka topics, exactly once.

    Runs until SIGTERM or Ctrl-C, which finish the batch, and then prints a summary. To add a machine, run the same
    command there. To change a setting, start an instance with the new one: it stands by, and takes over once the old
    instances have stopped.

    \b
    firstseen run --input orders.raw --output orders --key event_id --window 1h
    """
    for settings in pipelines:
        settings.require_pipeline()
    pipelines = in_stages(pipelines)
    identities = [Identity(settings) for settings in pipelines]
    began = time.monotonic()
    monitor = Monitor(pipelines)
    with relaying_stderr(), monitor.serving():
        prepared = [prepare(*each, partial(require_workable, *each)) for each in zip(pipelines, identities)]
        supervisor = Supervisor(list(zip(pipelines, prepared)))
        with monitor.watching(supervisor.slots), watching_stalls(pipelines):
            supervisor.run()
    if supervisor.error:
        raise supervisor.error
    for settings in pipelines:
        stats = Stats.sum(slot.total() for slot in supervisor.slots if slot.settings is settings)
        _summarise(settings, stats, time.monotonic() - began, as_json or settings.log_format == "json")


def _summarise(settings: Settings, stats: Stats, seconds: float, as_json: bool) -> None:
    verdicts = {name: stats.verdicts[name] for name in VERDICTS}
    read, oddities = sum(verdicts.values()), dict(+stats.oddities)
    if as_json:
        restores = stats.restores.total() - stats.restores["created"]
        more = {"oddities": oddities, "topics": stats.by_topic(), "restores": restores, "seconds": round(seconds, 3)}
        print_json({"pipeline": settings.pipeline, "read": read, **verdicts, **more})
        return
    say(f"{settings.pipeline}: read {read:,} records in {seconds:,.1f} s")
    conflicts = oddities.pop("conflict", 0)
    verdicts["duplicate"] -= conflicts
    rows = [
        ("", count, name.replace("_", " "), VERDICTS[name])
        for name, count in verdicts.items()
        if count or name in ("kept", "duplicate")
    ]
    if conflicts:
        fate = "set aside" if settings.conflicts_topic else "tagged" if settings.on_duplicate == "tag" else "dropped"
        rows.insert(2, ("", conflicts, "conflict", f"{fate}, since it has a kept record's key but other content"))
    say(table([], rows))
    if len(topics := stats.by_topic()) > 1:
        busiest = sorted(topics.items(), key=lambda topic: (-topic[1]["conflict"], -topic[1]["read"]))[:_MOST_TOPICS]
        say(table(("Topic", "Read", "Duplicates", "Conflicts"), [(name, *it.values()) for name, it in busiest]))
        if unlisted := len(topics) - len(busiest):
            say(f"and {unlisted:,} more topics, which --json lists")
    if conflicts:
        say(describe_conflicts(settings, conflicts))
    if oddities:
        say("Among them: " + ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in oddities.items()))
