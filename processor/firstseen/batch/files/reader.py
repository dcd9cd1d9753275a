"""Files as batches of records with their identities."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

from firstseen.batch.files.batch import FileBatch, Rows
from firstseen.batch.files.deciding import DecidingValues
from firstseen.batch.files.documents import item_rows, json_rows, starts_document
from firstseen.batch.files.header import Table, plain_names
from firstseen.batch.files.lines import only_lines, plain_rows
from firstseen.batch.files.messages import message_rows
from firstseen.batch.files.options import ReadOptions, flags_of, table_flags
from firstseen.batch.files.source import PARQUET_MARK, Advance, Source, no_advance, without_endings
from firstseen.batch.files.table import TableFile, reordered
from firstseen.batch.files.table_documents import TableDocuments
from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.migrations.saved_state import may_differ
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings
from firstseen.times import may_be_days

_BY_EXTENSION = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "json", ".ndjson": "json"}
_NESTED = ("json", "protobuf")
_UNTIMED = -(2**52)
_EMPTY_LINE = b"\n"  # the key of an empty line, which repeats like any other
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class FileReader:
    """Reads files in order; `-` or no file at all is standard input. Raises FirstseenError for what it cannot read.

    `settings` is what was given, with the format that applies: `raw` for plain lines, `json`, `protobuf`, `csv` or
    `tsv`. Parquet is a table, and so has the format `csv`.
    """

    def __init__(self, paths: Sequence[str | Path], settings: Settings, **options: Unpack[ReadOptions]) -> None:
        self.sources = [Source(path, options.get("encoding")) for path in paths or ["-"]]
        self.options = options
        self.parquet = _is_parquet(self.sources, settings, options)
        form = "csv" if self.parquet else _choose_format(self.sources, settings, options)
        self._deciding = DecidingValues(settings, self._cells_ahead, table=form in ("csv", "tsv"))
        self._format_stated = "format" in settings.model_fields_set
        # With no key, mode `changes` follows one entity, as `uniq` does.
        one_entity = settings.mode.compares_readings and not settings.key and not settings.preset
        self._record_key = b"all" if one_entity else None
        self.settings = settings.model_copy(
            update={"format": form, "key": ("record:key",) if one_entity else settings.key}
            | dict.fromkeys(("input_regex", "output"))
            # A table's times are rewritten as ISO 8601, so that a row saved in another spelling is no change.
            | ({"time_format": None} if form not in _NESTED and settings.time_format != "epoch" else {})
        )
        self.identity = Identity(self.settings, kafka_keys=False)
        self.identity.respell = self._deciding.respell
        self.table: Table | None = None
        """The layout of the first table, once reading has begun."""
        self.first = self.sources[0]
        """The source that the first row or header came from. The output is written as it was."""
        self.array = False
        """Whether that source is a JSON array."""
        self.layout: Any = None
        """How it stores its columns, if it is Parquet."""
        self.skipped = 0
        """How many blank lines, empty rows, repeated headers and lines of later files' titles were left out."""
        self._given = settings
        self._plain_names = self._saves_state = self._has_judged_rows = False
        self._earlier: Sequence[Identity] = ()
        self._begun = self._by_bytes = False
        self._labels: list[str] = []
        self._parts = [*settings.key, *filter(None, [settings.time, settings.keep_path])]
        paths = [part for part in self._parts if not part.startswith(("record:", "jmespath:"))]
        only = self.identity.rules.only
        self._named = [*paths, *settings.ignore, *settings.compare, *(only.condition.members if only else ())]
        """The columns that a table must have."""

    @property
    def size(self) -> int | None:
        """The bytes to read, or None where an input is a stream."""
        sizes = [source.size for source in self.sources]
        return None if None in sizes else sum(filter(None, sizes))

    def follow_saved_state(self, earlier: Sequence[Identity]) -> None:
        """Make digests fit for saving, which the header's letter case does not change, also as `earlier` did."""
        # An expression spells names exactly.
        self._plain_names = not any(part.startswith("jmespath:") for part in self._parts)
        self._earlier, self._saves_state = earlier, True
        for identity in earlier:
            identity.respell = self._deciding.respell

    def compare_bytes_first(self) -> bool:
        """Make fingerprints of the bytes if a `Rereader` could read every row again. Return whether it could."""
        if not self.identity.can_go_by_bytes or self.options:
            return False
        heads = [source.head for source in self.sources]  # Reading one shows whether its file is packed.
        is_plain = all(source.rereadable and not source.packed for source in self.sources)
        are_lines = not any(b"\0" in head or starts_document(head.removeprefix(BOM_UTF8)) for head in heads)
        self._by_bytes = is_plain and are_lines
        return self._by_bytes

    def document(self, batch: FileBatch, index: int) -> Any:
        """One row, parsed. A table's cells go by the names that the settings give their columns."""
        if self.table and batch.cells:
            return dict(zip(self.table.labels(self._named, self.table.columns), batch.cells.row(index)))
        return self.identity.documents(batch.records.take([index]))[0]

    def read_again(self, number: int, line: int) -> Any:
        """The `document` of an earlier row, by its file's number and its line. None if that was a stream."""
        source = self.sources[number]
        if source.rereadable:
            settings = self._given if self.parquet else self._given.model_copy(update={"format": self.settings.format})
            again = FileReader([source.name], settings, **self.options)
            for rows in again._rows(again.first, no_advance):
                if line in rows.lines:
                    return again.document(again._identify(rows, source.name, number), rows.lines.index(line))
        return None

    def batches(self, advance: Advance = no_advance) -> Iterator[FileBatch]:
        """Yield each batch as soon as its rows have arrived, telling `advance` how many bytes were read."""
        for number, source in enumerate(self.sources):
            for rows in self._rows(source, advance):
                self.skipped += rows.skipped
                if rows.raw:
                    self._begin(source)
                    yield self._identify(rows, source.name, number)

    def line_blocks(self, advance: Advance = no_advance) -> Iterator[bytes]:
        """Yield plain lines in blocks, for a caller that needs no more than their bytes."""
        for source in self.sources:
            for block in self._lines(source, advance):
                self._begin(source)
                yield block

    def no_row_has_a_key(self) -> FirstseenError:
        """The error for a run in which nothing could be compared."""
        hint = "" if self.table else " A table needs --format csv, and an array inside a document --each PATH."
        hint = " Check --message too, and that each message follows its length." if self.settings.proto else hint
        return FirstseenError(
            f"No row has a usable {self.identity.key_names}, so none was compared. Check --key.{hint}"
        )

    def refuse_if_unranked(self) -> None:
        """Call this once every row has been read. Without it, a mistyped --keep would keep each key's first row."""
        if self.settings.keep_path and self._has_judged_rows and not (self.table or self._deciding.has_ranks):
            raise FirstseenError(f"No row has a value at {self.settings.keep_path}. Check --keep.")

    def _begin(self, source: Source) -> None:
        if not self._begun:
            self.first, self._begun = source, True

    def _lines(self, source: Source, advance: Advance) -> Iterator[bytes]:
        blocks = source.blocks(advance, lone_cr=False)
        return blocks if self._format_stated else only_lines(blocks, source.name)

    def _rows(self, source: Source, advance: Advance) -> Iterator[Rows]:
        form = self.settings.format
        if each := self.options.get("each"):
            return item_rows(source.text(advance), source.name, each)
        if form == "protobuf":
            return message_rows(source.binary(advance), source.name)
        if form == "raw":
            return plain_rows(self._lines(source, advance))
        if form == "json":
            by_place = any(key.removeprefix("jmespath:").lstrip("$").startswith("[") for key in self.settings.key)
            array, rows = json_rows(source.text(advance), source.name, arrays_are_records=by_place)
            self.array = self.array if self._begun else array
            return rows
        if self.parquet:
            from firstseen.batch.files.parquet import ParquetFile

            parquet = ParquetFile(source, self._named, self.settings, self.layout)
            self.layout = self.layout or parquet.layout
            self._lay_out(source, parquet.table)
            return parquet.rows(advance)
        return self._table_rows(source, advance)

    def _table_rows(self, source: Source, advance: Advance) -> Iterator[Rows]:
        file = TableFile(source, advance, self.settings.format, self._named, self.options)
        if not file.table:
            return
        if self.table:
            self.skipped += len(file.table.title.splitlines())
        table = self._lay_out(source, file.table)
        places = table.places_in(file.table)
        if places is None or table.separator != file.table.separator:
            raise FirstseenError(
                f"{source.name} has other columns or another separator than the file before it, so its rows would not "
                "fit under one header. Export the files alike, or give them one at a time."
                + " If they have no header, add --no-header."
                * (not self._named and bool(table.header))
            )
        # In mode `first` a repeat of the first line is dropped, header or not. In mode `changes` it may be a change.
        unsure = self.settings.mode.compares_readings and not self._named and not self.options.get("header")
        for rows in file.records(refuse_repeats=unsure):
            yield reordered(rows, places)

    def _lay_out(self, source: Source, table: Table) -> Table:
        if not self.table:
            self._begin(source)
            spelled = plain_names(table.columns) if self._plain_names else table.columns
            self.table, self._labels = table, table.labels(self._named, spelled)
            self._deciding.dots_may_group = table.separator == ";"
        return self.table

    def _identify(self, rows: Rows, name: str, number: int) -> FileBatch:
        count, now = len(rows.raw), time.time_ns() // 1_000_000
        values: list[bytes | None] = list(rows.values or (rows.raw if rows.cells else without_endings(rows.raw)))
        timestamps = [_UNTIMED if self.settings.time else now] * count
        records = Records(
            values, [self._record_key] * count, [None] * count, timestamps, [name] * count, [number] * count, rows.lines
        )
        if rows.longest:
            records.longest = rows.longest
        if self.settings.fold_case and self.settings.format not in _NESTED and not self.parquet:
            self._refuse_unknown_letters(rows, name)
        found, old = self._identities(self.identity, rows, records, self._labels), []
        self._has_judged_rows |= len(found.excluded) < count
        if found.oddities["ambiguous_time"]:
            index = next(at for at, value in enumerate(found.time_values) if may_be_days(value))
            raise FirstseenError(
                f"{name}, line {rows.lines[index]}: the time {found.time_values[index]} can be read in two ways. Add "
                "--time-format days for a spreadsheet's day numbers, or --time-format epoch for seconds."
            )
        for identity in (each for each in self._earlier if may_differ(each, found)):
            if identity.rules.version == 1:  # It took the header as it was spelled, and only the text of a cell.
                labels = self.table.labels(self._named, self.table.columns) if self.table else []
                old.append(self._identities(identity, rows, records, labels, exact=False))
            else:
                old.append(self._identities(identity, rows, records, self._labels))
        untimed = [index for index, at in enumerate(found.times) if at == _UNTIMED] if self.settings.time else []
        for index in untimed:
            found.times[index] = now
        records.timestamps = found.times
        return FileBatch(rows.raw, records, found, untimed, rows.cells, old, rows.block)

    def _identities(
        self, identity: Identity, rows: Rows, records: Records, labels: list[str], *, exact: bool = True
    ) -> Identities:
        if rows.cells:
            table = TableDocuments(rows.cells, records, labels, self.settings, self._deciding, named=bool(self._named))
            # Saved fingerprints are a stored format, and an expression may read any part of any column.
            quick = not self._saves_state and all(part.path for part in identity.rules.parts)
            return identity.identify_parsed(
                table.documents(exact=exact), records, table.fingerprints if quick else None
            )
        found = identity.identify(records, by_bytes=self._by_bytes)
        if self.settings.format == "raw" and not self.settings.key:
            found.keys = [key or _EMPTY_LINE for key in found.keys]
        return found

    def _refuse_unknown_letters(self, rows: Rows, name: str) -> None:
        """Bytes can be compared whatever they spell, but their letter case depends on the encoding."""
        try:
            b"".join(rows.raw).decode()
        except UnicodeDecodeError:
            places = [at for at, label in enumerate(self._labels) if label in self.settings.key]
            for index, row in enumerate(rows.raw):
                keys = ["".join(rows.cells.row(index)[at : at + 1]) for at in places] if rows.cells else []
                if _NOT_UTF8.search("".join(keys or [row.decode(errors="surrogateescape")])):
                    raise FirstseenError(
                        f"{name}, line {rows.lines[index]} is not UTF-8, so --fold-case cannot tell its letters. "
                        "Give its --encoding, such as windows-1252."
                    ) from None

    def _cells_ahead(self, column: str) -> Iterator[str]:
        """Yield a whole column. In an export sorted by time, the first day above 12 may come many batches later."""
        for source in self.sources:
            if source.rereadable and self.table and not self.parquet and column in self._named:
                file = TableFile(source, no_advance, self.settings.format, self._named, self.options)
                if file.table:
                    at, width = file.table.place_of(column), len(file.table.columns)
                    yield from (cell for grid in file.grids() for cell in grid.take(grid.counts == width).column(at))


def _is_parquet(sources: list[Source], settings: Settings, options: ReadOptions) -> bool:
    if not all(source.head.startswith(PARQUET_MARK) and not source.packed for source in sources):
        return False
    flags = flags_of(options)
    if flags or "format" in settings.model_fields_set:
        raise SettingsError(
            f"{sources[0].name} is Parquet, which describes itself. Leave out {(*flags, '--format')[0]}."
        )
    return True


def _choose_format(sources: list[Source], settings: Settings, options: ReadOptions) -> str:
    if settings.proto:
        if given := list(flags_of(options)):
            raise SettingsError(f"{given[0]} is for text, and --proto reads Protobuf. Leave it out.")
        if settings.on_duplicate != "drop":
            raise SettingsError(
                f"A Protobuf message has no room for a {settings.on_duplicate}. Keep the copies with --duplicates FILE."
            )
        return "protobuf"
    each, flags = options.get("each"), table_flags(options)
    forms = [_BY_EXTENSION.get(source.suffix) for source in sources]
    tables = [form for form in forms if form in ("csv", "tsv")]
    if "format" in settings.model_fields_set:
        form: str = settings.format
        if form not in (("json",) if each else ("raw", "json", "csv", "tsv")):
            reads = "--each reads json" if each else "files are read as raw, json, csv or tsv, or with --proto"
            raise SettingsError(f"--format {form} does not fit: {reads}.")
    elif each:
        form = "json"
    elif tables and "json" in forms:
        raise SettingsError("Tables and JSON Lines cannot share one output. Give one kind of file at a time.")
    elif tables or (flags and "json" not in forms):
        form = (*tables, "csv")[0]
    else:
        fields = (settings.key, settings.preset, settings.time, settings.ignore, settings.compare, settings.tolerance)
        documents = (starts_document(source.head.removeprefix(BOM_UTF8)) for source in sources)
        form = "json" if any(fields) or settings.only or settings.keep_path or any(documents) else "raw"
    if flags and form not in ("csv", "tsv"):
        raise SettingsError(f"{flags[0]} is for tables, and this input is read as {form}. Leave it out.")
    return form
