"""`firstseen explain`."""

import time
from contextlib import suppress

import click

from firstseen.cli.options import DECODING, IN_KAFKA, json_option, settings_options
from firstseen.cli.printing import format_time, print_json, progress, safe, say
from firstseen.errors import SettingsError
from firstseen.settings import Settings, parse_duration
from firstseen.stream.admin.barriers import LATE_READING
from firstseen.stream.admin.explain import Keeping, KeyStory, explain_key
from firstseen.stream.admin.outcome import Explanation, explain_record, parse_place
from firstseen.stream.admin.pipeline import Kept, StoredPipeline, open_pipeline
from firstseen.stream.admin.search import Sighting
from firstseen.times import parse_time

_MOST_LINES = 10
_VERDICTS = {
    "not_yet_processed": "is not yet processed.",
    "before_start": "lies before the pipeline's start, so the pipeline did not publish it.",
    "skipped": "was never read: its offset was skipped.",
    "dead_lettered": "was dead-lettered.",
    "set_aside": "was set aside as a conflict. `firstseen recover` judges it again.",
    "recovered": "was set aside, and then published by `firstseen recover`.",
    "keyless": "passed without a key: it has no usable one, and such a record is never dropped.",
    "excluded": "passed unjudged: --only leaves it out.",
    "tombstone": "passed: it is a tombstone.",
    "late": "passed: it is older than its entity's last kept record.",
    "not_kept": "was not kept.",
    "too_old": "is too old to tell.",
    "unknown": "cannot be explained.",
}
_FATES = {
    "not_yet_processed": "is not yet processed",
    "before_start": "lies before the pipeline's start",
    "not_published": "is not in the output, and `explain --at` may tell why",
}
_DUPLICATES = {"drop": "dropped", "tag": "tagged", "token": "replaced by a token"}


@click.command("explain")
@click.argument("parts", metavar="[KEY]...", nargs=-1)
@click.option("--at", metavar="TOPIC:PARTITION:OFFSET", help="Explain this input record.")
@click.option(
    "--since",
    metavar="WHEN",
    help="List the key's records in the input and the output since this time, or this long ago, such as `2d`.",
)
@json_option
@settings_options(*IN_KAFKA, *DECODING)
def command(parts: tuple[str, ...], at: str | None, since: str | None, as_json: bool, settings: Settings) -> None:
    """Say where a key was kept and until when its copies are dropped, or what became of one record.

    Give a key of several parts as several arguments, or as one joined by |. This needs no Redis. Where the journal
    no longer knows the key, the input and the output are read.
    """
    if bool(parts) == bool(at):
        raise SettingsError("Give a key, as in `explain 123`, or a record, as in `explain --at orders.raw:0:8412`.")
    if at and since:
        raise SettingsError("--since is for a key. With --at, the record's own time says where to look.")
    place, since_ms = parse_place(at) if at else None, _moment(since) if since else None
    with open_pipeline(settings) as pipeline, progress("Reading", None) as advance:
        answer = explain_record(pipeline, *place, advance) if place else explain_key(pipeline, parts, since_ms, advance)
    if as_json:
        print_json(answer)
    elif isinstance(answer, Explanation):
        say(_explanation(pipeline, answer))
    else:
        say(_story(pipeline, safe("|".join(parts)), answer))


def _moment(text: str) -> int:
    with suppress(ValueError):
        if not text.strip().isdigit():
            return max(int(time.time() * 1000) - parse_duration(text), 0)
    if (moment := parse_time(text)) is None:
        raise SettingsError(f"--since takes a time or a duration, such as 2026-03-01T09:00Z or 2d, not {text[:100]!r}.")
    return moment


def _sighting(settings: Settings, each: Sighting) -> str:
    original = each.original and (each.original.input or each.original.output)
    if each.fate == "published":
        what = f"was published at {each.output}"
    elif each.fate == "duplicate":
        what = f"was {_treated(settings)} as a duplicate of {original}"
    else:
        what = _FATES.get(each.fate) or f"was a conflict: it has the key of {original}, but other content"
    return f"{each.input or 'A record that the input no longer has'}, with the time {format_time(each.time)}, {what}."


def _latest(lines: list[str]) -> list[str]:
    earlier = len(lines) - _MOST_LINES
    return [f"({earlier:,} earlier ones are left out. --json lists them.)"] * (earlier > 0) + lines[-_MOST_LINES:]


def _story(pipeline: StoredPipeline, typed: str, story: KeyStory) -> str:
    lines = _latest([_keeping(pipeline, each) for each in story.kept])
    lines += _latest([_sighting(pipeline.settings, each) for each in story.records or ()])
    if story.outcome == "cleared":
        lines.append(f"A tombstone has cleared {typed}, so its next record is kept.")
    elif story.outcome == "never_kept":
        lines.append(f"No record with the key {typed} has been kept.")
    elif story.outcome == "too_old" and story.known_since is not None:
        lines.append(f"No record with the key {typed} has been kept since {format_time(story.known_since)}.")
        searched = "Neither the input nor the output has one where they were read. " * (story.records is not None)
        lines.append(f"{searched}Anything earlier is too old to tell.")
    if not (story.kept or story.records):
        lines.append(f"This pipeline's key is {safe(story.key_parts)}.")
    if story.unprocessed and story.outcome != "kept":
        lines.append(f"{story.unprocessed:,} input offset(s) are not yet processed.")
    return "\n".join(lines)


def _keeping(pipeline: StoredPipeline, each: Keeping) -> str:
    record = each.record
    how = "seen by the warm-up" if each.warm_up else "published again" if each.state == "republished" else "kept"
    line = f"{each.key} was {how} at {record.place}, with the time {format_time(record.time)}."
    if each.state == "expired":
        return f"{line} Its window has passed."
    if each.state in ("replaced", "republished"):
        return line
    return f"{line} {_reach(pipeline, record, each.forgotten_at, each.undone_by)}"


def _reach(pipeline: StoredPipeline, record: Kept, forgotten_at: int | None, undone_by: str | None) -> str:
    if forgotten_at is not None:
        return f"It was forgotten at {format_time(forgotten_at)}."
    if undone_by:
        cause = undone_by if undone_by == LATE_READING else f"a tombstone or a repeated record at {undone_by}"
        return f"Since then, {cause} has undone it, so its next copy is published."
    until = "for ever" if record.until is None else f"until {format_time(record.until)}"
    return pipeline.mode.describe_reach(_treated(pipeline.settings, many=True), until)


def _treated(settings: Settings, many: bool = False) -> str:
    return "replaced by tokens" if many and settings.on_duplicate == "token" else _DUPLICATES[settings.on_duplicate]


def _explanation(pipeline: StoredPipeline, explanation: Explanation) -> str:
    settings, since = pipeline.settings, (explanation.forgotten_at, explanation.undone_by)
    if explanation.outcome == "kept":
        lines = [f"{explanation.place} was kept.", _reach(pipeline, explanation.kept[0], *since)]
    elif explanation.outcome == "republished":
        original = explanation.kept[0].place if explanation.kept else "an earlier record"
        lines = [f"{explanation.place} was published, although it is a copy of {original}."]
    elif explanation.outcome == "duplicate":
        originals = " or ".join(record.place for record in explanation.kept)
        how = "set aside as a conflict with" if explanation.set_aside_in else f"{_treated(settings)} as a duplicate of"
        lines = [f"{explanation.place} was {how} {originals}."]
        lines += ["Its payload differs from the kept one's."] * explanation.conflict
        if explanation.set_aside_in:
            lines.append(f"It is in {explanation.set_aside_in}, where `firstseen recover` judges it again.")
        lines.append(_reach(pipeline, max(explanation.kept, key=lambda record: record.time), *since))
    else:
        lines = [f"{explanation.place} {_VERDICTS[explanation.outcome]}"]
    if explanation.key is not None and explanation.time is not None:
        lines.insert(1, f"Its key is {explanation.key}, and its time {format_time(explanation.time)}.")
    return "\n".join(filter(None, [*lines, explanation.detail]))
