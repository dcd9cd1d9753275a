"""`firstseen check`."""

from collections import Counter

import click

from firstseen.cli.options import all_but, json_option, pipelines_options
from firstseen.cli.printing import print_json, safe, say
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.admin.check import Finding, check

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@pipelines_options(*all_but())
@json_option
def command(pipelines: list[Settings], as_json: bool) -> None:
    """Try the connections, permissions and settings of a pipeline, and give the remedy for each failure.

    It creates nothing, commits nothing and is safe beside running workers. It exits with 1 if any check fails;
    warnings do not count. With --json it prints a line for each pipeline.
    """
    for settings in pipelines:
        settings.require_pipeline()
    outcomes: Counter[str] = Counter()
    checks = [check(settings, Identity(settings), pipelines[:index]) for index, settings in enumerate(pipelines)]
    for settings, checking in zip(pipelines, checks):
        if as_json:
            findings = list(checking)
            passed = all(finding.outcome != "failed" for finding in findings)
            print_json({"pipeline": settings.pipeline, "ok": passed, "checks": findings})
        else:
            say(f"Pipeline {settings.pipeline}")
            findings = list(map(_shown, checking))
        outcomes.update(finding.outcome for finding in findings)
    if not as_json:
        say(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in _COLOURS if outcomes[outcome]) + ".")
    if outcomes["failed"]:
        raise click.exceptions.Exit(1)


def _shown(finding: Finding) -> Finding:
    outcome = click.style(finding.outcome.ljust(7), fg=_COLOURS[finding.outcome])
    detail = f"\n{'':30}".join(map(safe, finding.detail.split("\n")))
    click.echo(f"  {outcome}  {finding.check:17}  {detail}")
    return finding
