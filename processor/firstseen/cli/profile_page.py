"""A profile as one HTML page that needs no network and runs no script."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from firstseen.cli.printing import format_time, safe
from firstseen.cli.profile_report import Report


def as_page(report: Report) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters["time"] = lambda at: format_time(at // 1000 * 1000).replace("T", " ").replace("Z", "")
    environment.filters["percent"] = lambda part, whole: f"{100 * part / (whole or 1):.2f}%"
    template = (files(__package__) / "profile_page.html").read_text(encoding="utf-8")
    tallest = max((period.kept + period.duplicates for period in report.timeline), default=0)
    return environment.from_string(template).render(report=report, tallest=tallest)


def _shown(value: object) -> object:
    """Only plain text is made printable: a macro's output is markup, and has been escaped already."""
    return f"{value:,}" if type(value) is int else safe(value) if type(value) is str else value
