"""Files as batches of records with their identities."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from pathlib import Path

from firstseen.errors import FirstseenError, SettingsError
from firstseen.files.batch import Batch, Rows
from firstseen.files.dates import DateReader
from firstseen.files.lines import item_rows, json_rows, plain_rows
from firstseen.files.source import Source, without_ending
from firstseen.files.table import Table, read_table
from firstseen.identity import Identity, parse_time
from firstseen.identity.parts import parse_part
from firstseen.identity.payloads import JsonParser
from firstseen.model.records import Records
from firstseen.settings import Settings

_BY_EXTENSION = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "json", ".ndjson": "json"}
_UNTIMED = -(2**52)
_EMPTY_LINE = b"\n"  # the key of an empty line, which repeats like any other
_DOCUMENT = re.compile(rb"\s*\[\s*(\{|$)|\s*\{(\s*|.*[,\[{]\s*)$", re.DOTALL)
_DECIMAL_COMMA = re.compile(r"[+-]?(?:[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})|0,[0-9]+)")  # 1,234 may be a thousand


class FileReader:
    """Reads files in order; `-` or no file at all is standard input. Raises FirstseenError for what it cannot read.

    `settings` is what was given, with the format that applies: `raw` for plain lines, `json`, `csv` or `tsv`.
    """

    def __init__(
        self,
        paths: Sequence[str | Path],
        settings: Settings,
        *,
        each: str | None = None,
        time_format: str | None = None,
    ) -> None:
        self.sources = [Source(path) for path in paths or ["-"]]
        form = _choose_format(self.sources, settings, each)
        if time_format and not settings.time:
            raise SettingsError("--time-format says how the --time field is spelled. Add --time, or leave it out.")
        # With no key, mode `changes` follows one entity, as `uniq` does.
        one_entity = settings.mode == "changes" and not settings.key and not settings.preset
        self._record_key = b"all" if one_entity else None
        self.settings = settings.model_copy(
            update={"format": form, "key": ("record:key",) if one_entity else settings.key}
            | dict.fromkeys(("input_regex", "output"))
            | {"time_format": "epoch" if time_format == "epoch" else None}
        )
        self.identity = Identity(self.settings, kafka_keys=False)
        self.table: Table | None = None
        """The layout of the first table, once reading has begun."""
        self._each = each
        self._dates = DateReader(time_format)
        self._labels: list[str] = []
        self._named = [
            name
            for name in (*settings.key, *settings.ignore, *settings.compare, *filter(None, [settings.time]))
            if not name.startswith(("record:", "jmespath:"))
        ]

    @property
    def size(self) -> int | None:
        """The bytes to read, or None where an input is a stream."""
        sizes = [source.size for source in self.sources]
        return None if None in sizes else sum(filter(None, sizes))

    def batches(self, advance: Callable[[int], None] = lambda count: None) -> Iterator[Batch]:
        """Yield each batch as soon as its rows have arrived, telling `advance` how many bytes were read."""
        for number, source in enumerate(self.sources):
            for count, rows in enumerate(rows for rows in self._rows(source, advance) if rows.raw):
                batch = self._identify(rows, source.name, number)
                if count == 0 and self.settings.format == "json" and not self._each:
                    _refuse_document(batch)
                yield batch

    def _rows(self, source: Source, advance: Callable[[int], None]) -> Iterator[Rows]:
        form = self.settings.format
        if self._each:
            return item_rows(source.chunks(), source.name, self._each)
        blocks = source.blocks(advance, lone_cr=form != "raw")
        if form in ("raw", "json"):
            return plain_rows(blocks) if form == "raw" else json_rows(blocks)
        table, rows = read_table(blocks, source.name, form, self._named)
        if table and not self.table:
            self.table, self._labels = table, table.labels(self._named)
        elif table and self.table and not table.matches(self.table):
            raise FirstseenError(
                f"{source.name} has other columns or another separator than the file before it, so its rows would not "
                "fit under one header. Export the files alike, or give them one at a time."
            )
        return rows

    def _identify(self, rows: Rows, name: str, number: int) -> Batch:
        count, now = len(rows.raw), time.time_ns() // 1_000_000
        values: list[bytes | None] = list(map(without_ending, rows.raw))
        stamps = [_UNTIMED if self.settings.time else now] * count
        records = Records(
            values, [self._record_key] * count, [None] * count, stamps, [name] * count, [number] * count, rows.lines
        )
        if self.table:
            documents = [self._document(cells, name, line) for cells, line in zip(rows.cells, rows.lines)]
            found = self.identity.identify_parsed(documents, records)
        else:
            found = self.identity.identify(records)
            if self.settings.time and (found.oddities["time_fallback"] or self._dates.stated):
                self._read_times_again(self.settings.time, records, found.times)
        if self.settings.format == "raw" and not self.settings.key:
            found.keys = [key or _EMPTY_LINE for key in found.keys]
        untimed = [index for index, at in enumerate(found.times) if at == _UNTIMED] if self.settings.time else []
        for index in untimed:
            found.times[index] = now
        records.timestamps = found.times
        return Batch(rows.raw, records, found, untimed, rows.cells)

    def _read_times_again(self, field: str, records: Records, times: list[int]) -> None:
        """Give JSON the spellings of time that tables have."""
        documents = JsonParser().parse_all(records, Counter())
        for index, value in enumerate(parse_part(field, "--time", table=False).read(records, documents)):
            if self._dates.stated or times[index] == _UNTIMED:
                moment = parse_time(self._dates.normal(str(value))) if isinstance(value, str | Number) else None
                times[index] = _UNTIMED if moment is None else moment

    def _document(self, cells: list[str], name: str, line: int) -> dict[str, str] | None:
        labels, settings = self._labels, self.settings
        document = dict(zip(labels, cells))
        if len(cells) < len(labels):
            document |= dict.fromkeys(labels[len(cells) :], "")
        elif len(cells) > len(labels) and "".join(cells[len(labels) :]).strip():
            if self._named:  # An unquoted separator has shifted the cells, so a named column may hold another's text.
                return None
            document["\0"] = repr(cells[len(labels) :])
        if settings.time in document:
            cell = document[settings.time]
            if (moment := self._dates.normal(cell)) is None:
                raise FirstseenError(
                    f"{name}, line {line}: {cell[:60]!r} in the column {settings.time!r} is not a time that can be "
                    "read in only one way. State its spelling with --time-format: a pattern such as '%d/%m/%Y %H:%M', "
                    "`days` for a spreadsheet's day numbers, or `epoch`."
                )
            document[settings.time] = moment
        if settings.tolerance:
            for label, cell in document.items():
                if label not in settings.key and _DECIMAL_COMMA.fullmatch(cell):
                    document[label] = cell.replace(",", ".")
        return document


def _choose_format(sources: list[Source], settings: Settings, each: str | None) -> str:
    if "format" in settings.model_fields_set:
        if settings.format not in (("json",) if each else ("raw", "json", "csv", "tsv")):
            reads = "--each reads json" if each else "files are read as raw, json, csv or tsv"
            raise SettingsError(f"--format {settings.format} does not fit: {reads}.")
        return settings.format
    if each:
        return "json"
    forms = [_BY_EXTENSION.get(Path(source.name).suffix.lower()) for source in sources]
    if tables := [form for form in forms if form in ("csv", "tsv")]:
        if "json" in forms:
            raise SettingsError("Tables and JSON Lines cannot share one output. Give one kind of file at a time.")
        return tables[0]
    fields = (settings.key, settings.preset, settings.time, settings.ignore, settings.compare, settings.tolerance)
    return "json" if any(fields) else "raw"


def _refuse_document(batch: Batch) -> None:
    """Some lines of an indented document parse by themselves, and dropping those would break it."""

    if (batch.identities.keys[0] is None or batch.identities.oddities["unparsable"]) and _DOCUMENT.match(batch.raw[0]):
        raise FirstseenError(
            f"{batch.records.topics[0]} looks like one JSON document, not one record a line. Name the array that "
            "holds its records, as in --each features, or --each . for the top level."
        )
