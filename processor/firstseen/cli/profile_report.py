"""A profile in words and tables, which the terminal and the page both show."""

import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from firstseen.cli.printing import format_bytes, format_time, safe, table
from firstseen.identity import ODDITIES
from firstseen.identity.differences import SHOWN_FIELDS_MAX, Differing, ways_on
from firstseen.logs import a_few
from firstseen.profile.commands import Step
from firstseen.profile.fields import Example
from firstseen.profile.inputs import Scope
from firstseen.profile.measure import Delays, Period, Profile
from firstseen.profile.sizing import RESTORE_CLAIMS_PER_S, Sizing
from firstseen.profile.suggest import Candidate, Suggestions
from firstseen.settings import FOREVER, Settings, format_duration

_WIDTH, _BAR_WIDTH, _PLACE_WIDTH = 100, 24, 28


@dataclass(slots=True)
class Section:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[object]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    bars: list[tuple[int, int]] = field(default_factory=list)
    """For each row, two amounts that stack."""
    legend: tuple[str, ...] = ()
    of_data: bool = False
    """Whether the first column is the user's own text."""
    wraps: bool = False
    """Whether the other columns are too, and their headings. They are then wrapped to fit."""


@dataclass(slots=True)
class Report:
    title: str
    about: list[str]
    sections: list[Section]
    headlines: list[tuple[str, str, str]] = field(default_factory=list)
    """What, how much, and a remark."""
    warnings: list[str] = field(default_factory=list)
    timeline: list[Period] = field(default_factory=list)
    end: int | None = None
    steps: list[Step] = field(default_factory=list)


def report_of(found: Profile | Suggestions, settings: Settings, steps: list[Step]) -> Report:
    names = [os.path.basename(name) for name in found.scope.names]
    title = a_few(names, 3)
    if isinstance(found, Suggestions):
        sections = [_candidates(found), *_example(found.example)]
        return Report(title, list(_scope(found.scope)), sections, warnings=list(_advice(found)), steps=steps)
    sections = [_counts(found), *_example(found.example)]
    if found.delays:
        sections.append(_delays(found, found.delays))
    if found.scope.kind == "topics":
        sections.append(_memory(found, found.sizing, "Redis memory"))
        if found.recommended and found.recommended.window_ms != found.window_ms:
            sections.append(_memory(found, found.recommended, "Redis memory, as recommended"))
    if found.top_keys:
        rows: list[list[object]] = [[it.key, it.records, it.duplicates] for it in found.top_keys]
        title_of_keys = "Most repeated keys" + " in the sample" * found.sampled
        sections.append(Section(title_of_keys, ["Key", "Records", "Duplicates"], rows, of_data=True))
    about = [*_scope(found.scope), *_method(found)]
    warnings = list(_warnings(found, settings))
    return Report(title, about, sections, _headlines(found), warnings, found.timeline, found.end, steps)


def as_text(report: Report) -> str:
    blocks = ["\n".join([f"Profile of {safe(report.title)}", *map(_wrap, report.about)])]
    if report.headlines:
        blocks.append(table([], report.headlines))
    blocks += [_wrap(f"Note: {warning}") for warning in report.warnings]
    for section in report.sections:
        header, rows = section.header, section.rows
        if section.legend:
            unit = _BAR_WIDTH / max(1, *map(sum, section.bars))
            bars = ["#" * _length(first * unit) + "+" * _length(second * unit) for first, second in section.bars]
            header, rows = [*header, ""], [[*row, bar] for row, bar in zip(rows, bars)]
        body = "\n".join([table(header, rows), *map(_wrap, section.notes)])
        blocks.append(f"{section.title}\n{textwrap.indent(body, '  ')}")
    blocks += [f"{_wrap(step.purpose)}\n  {step.command}" for step in report.steps]
    return "\n\n".join(blocks)


def _length(characters: float) -> int:
    return max(round(characters), characters > 0)


def _wrap(text: str) -> str:
    return textwrap.fill(safe(text), _WIDTH, break_on_hyphens=False, break_long_words=False)


def _share(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def _rough(milliseconds: float) -> str:
    """A duration, to its two largest units."""
    steps = ((86_400_000, 3_600_000), (3_600_000, 60_000), (60_000, 1000))
    if 1000 <= milliseconds < 60_000:
        return f"{milliseconds / 1000:.3g}s"
    unit = next((smaller for larger, smaller in steps if milliseconds >= larger), 1)
    return format_duration(round(milliseconds / unit) * unit)


def _moment(milliseconds: int) -> str:
    return format_time(milliseconds // 1000 * 1000)


def _scope(scope: Scope) -> Iterator[str]:
    places = f" in {scope.partitions:,} partitions" if scope.kind == "topics" and scope.partitions > 1 else ""
    yield f"Read {scope.records:,} records ({format_bytes(scope.bytes)}){places}."
    more = f"about {scope.unread:,} older ones were left out, and --limit reads more"
    if scope.cut == "time":
        yield f"These are all since {_moment(scope.since or 0)}; {more}."
    elif scope.cut == "share":
        yield f"These are the newest share of each partition, as no time divides them; {more}."
    elif scope.cut == "first":
        yield "Reading stopped before the end, at the limit."


def _method(profile: Profile) -> Iterator[str]:
    if profile.start is not None and profile.end is not None:
        span = _rough(profile.end - profile.start)
        yield f"They span {span}, from {_moment(profile.start)} to {_moment(profile.end)}."
    yield f"Key {profile.key}, mode {profile.mode}, window {format_duration(profile.window_ms)}."
    if profile.scope.kind == "topics":
        yield "A mirror keeps its records' timestamps, so its lag cannot be seen here. Add that lag to the window."
    if profile.sampled:
        bases = [f"1 key in {profile.one_key_in:,}, chosen by hash, with all its copies"] * (profile.one_key_in > 1)
        bases += ["a run of the records of each very frequent key"] * bool(profile.hot_keys)
        yield f"The figures are estimates, from {', and '.join(bases)}."


def _headlines(profile: Profile) -> list[tuple[str, str, str]]:
    scope, sizing, exact = profile.scope, profile.sizing, profile.sizing.stores[0]
    if profile.recommended:
        window = format_duration(profile.recommended.window_ms)
        why = f"would drop {profile.recommended.duplicates:,} records"
    elif profile.mode.compares_readings:
        window, why = "your choice", "it is the longest that an unchanged entity stays silent"
    else:
        window, why = "none", "no key repeats" if scope.timed else "the rows have no time; name one with --time"
    memory = (exact.backlog, "for the whole input at once") if exact.steady is None else (exact.steady, "when steady")
    pause = _rough(sizing.restore_s * 1000) if sizing.restore_s >= 1 else "under 1s"
    redis = [
        ("Redis memory", format_bytes(memory[0]), f"{memory[1]}, window {format_duration(sizing.window_ms)}"),
        ("Restore pause", pause, f"at {RESTORE_CLAIMS_PER_S:,} keys a second"),
    ]
    return [
        ("Duplicates", _share(profile.duplicates, scope.records), f"{profile.duplicates:,} records"),
        ("Bytes saved", format_bytes(profile.bytes_saved), f"{_share(profile.bytes_saved, scope.bytes)}, uncompressed"),
        ("Recommended window", window, why),
        *(redis if scope.kind == "topics" else ()),
    ]


def _warnings(profile: Profile, settings: Settings) -> Iterator[str]:
    records = profile.scope.records
    if profile.conflicts:
        share = _share(profile.conflicts, profile.duplicates)
        advice = ways_on(settings, Differing(profile.differing, profile.possible_key_parts, profile.kinds_of_conflict))
        yield f"{share} of the duplicates differ from the record that is kept. {advice}"
    if profile.case_twins:
        yield _case_advice("keys", profile.case_twins)
    yield from profile.clock_warnings
    if profile.keyless > records / 100:
        yield f"{_share(profile.keyless, records)} of the records have no usable key, and their copies would pass."
    if profile.mode.compares_readings and profile.cross_partition and profile.scope.kind == "topics":
        yield "Entities move between partitions, and a reading that moves is always kept. Partition by the entity."
    span_ms = (profile.end or 0) - (profile.start or 0)
    if profile.recommended and profile.recommended.window_ms > span_ms:
        yield (
            "The records span less than the recommended window, so longer delays could not be seen. "
            "The window may need to be longer."
        )


def _counts(profile: Profile) -> Section:
    records, duplicates = profile.scope.records, profile.duplicates
    place = "partition" if profile.scope.kind == "topics" else "file"
    counts = [("Kept", profile.kept, records), ("Duplicates", duplicates, records)]
    if profile.scope.partitions > 1:
        what, whole = ("Moved to", records) if profile.mode.compares_readings else ("Duplicates from", duplicates)
        counts.append((f"{what} another {place}", profile.cross_partition, whole))
    if profile.mode.claims_keys:
        counts.append(("Duplicates with another payload", profile.conflicts, duplicates))
    counts.append(("No usable key", profile.keyless, records))
    rare = (("Tombstones", profile.tombstones), ("No readable time", profile.untimed))
    counts += [(what, count, records) for what, count in rare if count]
    rows: list[list[object]] = [[what, count, _share(count, whole)] for what, count, whole in counts]
    rows.append(["Distinct keys", profile.keys, ""])
    odd = [f"{count:,} x {ODDITIES.get(name, name)}" for name, count in profile.oddities.items()]
    notes = ["A kind of duplicate is given as a share of all duplicates."] * (profile.mode.claims_keys)
    return Section("Records", ["", "Count", "Share"], rows, notes + odd)


def _delays(profile: Profile, delays: Delays) -> Section:
    changes = profile.mode.compares_readings
    copies = sum(it.same + it.different for it in delays.bins)
    section = Section("Time since the last change" if changes else "Delay between copies")
    section.header = ["Delay", "Copies", *(() if changes else ("Differing",)), "So far"]
    section.legend = ("Unchanged readings",) if changes else ("Same payload", "Another payload")
    reached, lower = 0, 0
    for it in delays.bins:
        reached += it.same + it.different
        upper = "and up" if it.below_ms == FOREVER else f"to {format_duration(it.below_ms)}"
        label = f"{format_duration(lower) if lower else 0} {upper}"
        if reached:
            section.rows.append(
                [label, it.same + it.different, *[it.different] * (not changes), _share(reached, copies)]
            )
            section.bars.append((it.same, it.different))
        lower = it.below_ms
    section.notes = [
        f"Median {_rough(delays.median_ms)}, 99% within {_rough(delays.p99_ms)}, longest {_rough(delays.longest_ms)}. "
        "Copies outside the window count here too."
    ]
    if delays.replayed:
        section.notes.append(
            f"{delays.replayed:,} copies kept an old timestamp, and are timed by their place in the log."
        )
    return section


def _memory(profile: Profile, sizing: Sizing, title: str) -> Section:
    columns: dict[str, list[Any]] = {
        "Steady": [it.steady for it in sizing.stores],
        "After a restore": [it.after_restore for it in sizing.stores],
        "Whole backlog": [it.backlog for it in sizing.stores],
        "More each day": [it.daily for it in sizing.stores],
    }
    columns = {name: sizes for name, sizes in columns.items() if sizes[0] is not None}
    section = Section(f"{title}: window {format_duration(sizing.window_ms)}", ["Store", *columns])
    for it, sizes in zip(sizing.stores, zip(*columns.values())):
        section.rows.append([it.store, *map(format_bytes, sizes)])
        section.bars.append((sizes[0], 0))
    notes = []
    if sizing.live_claims is not None:
        ttl = format_duration(sizing.window_ms + profile.grace_ms)
        rate = "if the rate that was read goes on for" if sizing.extrapolated else "in the busiest"
        notes.append(f"Steady is {_keys(sizing.live_claims)}, {rate} {ttl} (window plus grace).")
        notes.append("A restore adds a window for a while, so leave room for that.")
    elif sizing.window_ms != FOREVER:
        notes.append("The records came in one burst, which gives no rate for a steady stream.")
    notes.append(f"The whole input, read at once, leaves {_keys(sizing.backlog_claims)}.")
    if len(sizing.stores) > 1:
        notes.append(f"bloom is sized for --expected-keys {sizing.expected_keys}, and can drop a unique record.")
    section.notes = [" ".join(notes)]
    return section


def _keys(count: int) -> str:
    return f"{count:,} key" + "s" * (count != 1)


def _case_advice(what: str, count: int) -> str:
    return f"{count:,} {what} differ from another only in letter case. If they mean the same, add --fold-case."


def _advice(found: Suggestions) -> Iterator[str]:
    yield from (_case_advice(f"values of {name}", count) for name, count in found.case_twins.items())
    if found.unparsable and found.format != "raw":
        share = _share(found.unparsable, found.scope.records)
        yield f"{share} of the records do not parse as {found.format}, so their fields are unseen. Check --format."


def _candidates(found: Suggestions) -> Section:
    rows: list[list[object]] = [
        [it.flags, it.verdict, _share(it.coverage, 1), it.repeats, it.conflicts] for it in found.candidates
    ]
    notes = ["A repeat is a record whose key came before. A conflict is a repeat with other content."]
    for it in filter(None, [found.recommended, found.alternative]):
        if it.differing:
            notes.append(f"With {it.flags}, the repeats differ in {_differing(it)}.")
        elif it.repeats:
            notes.append(f"With {it.flags}, the repeats are exact copies.")
        elif not found.alternative:
            notes.append("No duplicates were seen in these records, so nothing shows what copies have in common.")
            if nearest := next((it for it in found.candidates if it.conflicts), None):
                notes.append(f"With {nearest.flags}, the repeats differ in {_differing(nearest)}, as other events do.")
    header = ["Flags", "Evidence", "Present in", "Repeats", "Conflicts"]
    return Section("Candidates for the key, best first", header, rows, notes, of_data=True)


def _differing(candidate: Candidate) -> str:
    names = [f"{name} ({_share(count, candidate.repeats)})" for name, count in candidate.differing.items()]
    return ", ".join(names[:SHOWN_FIELDS_MAX]) or "fields too rare or too deep to be listed"


def _example(example: Example | None) -> Iterator[Section]:
    if example and (example.different or example.same):
        different = [(name, one or "(none)", other or "(none)") for name, (one, other) in example.different.items()]
        same = [(name, value, "(the same)") for name, value in example.same.items()]
        rows = [list[object](row) for row in (*different[:SHOWN_FIELDS_MAX], *same[:SHOWN_FIELDS_MAX])]
        places = [it if len(it) <= _PLACE_WIDTH else f"...{it[3 - _PLACE_WIDTH :]}" for it in example.places]
        left_out = len(example.different) + len(example.same) - len(rows)
        notes = [f"{left_out:,} more fields are in --json."] * (left_out > 0)
        yield Section("Two records with one key", ["Field", *places], rows, notes, of_data=True, wraps=True)
