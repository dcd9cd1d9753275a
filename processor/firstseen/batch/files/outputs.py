"""Everything that one run of `pipe` writes: its output and its side files, in the form of its input."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Self

from firstseen.batch.files.atomic import CompanionFile, OutputFile
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.reader import FileReader
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import UTF8, suffix_of
from firstseen.batch.files.writers import Dropping, Tagging, Tokenising
from firstseen.errors import FirstseenError, SettingsError

_MAIN = "output"
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt")


def is_same_file(path: str, status: os.stat_result) -> bool:
    """Whether the path leads, by any link, to the regular file that has this status."""
    return os.path.isfile(path) and os.path.samestat(os.stat(path), status)


class Outputs:
    """`output` is an open file or a path, and `side_files` gives a path for each use, such as `duplicates`.
    `reserved` are the other paths that the run writes to.

    What a path held stays until `finish`, except that a stream's side files appear with their first row, since a
    stream may never end. Raises BrokenPipeError when the reader of the output has gone.

    If the output is a file and no setting says what becomes of conflicts, they go to a file beside it.
    """

    def __init__(
        self,
        reader: FileReader,
        output: BinaryIO | str | Path,
        side_files: Mapping[str, str],
        place_of: Callable[[int], str],
        reserved: Sequence[str] = (),
    ) -> None:
        self._reader, self._place_of = reader, place_of
        self._stream = None if isinstance(output, str | Path) else output
        self._paths = {**side_files, _MAIN: str(output)} if self._stream is None else dict(side_files)
        self._reserved = list(map(os.path.realpath, reserved))
        self._check_paths(reserved)
        self._stack = ExitStack()
        self._files: dict[str, OutputFile] = {}
        self._sinks: dict[str, Sink] = {}
        self._writers: dict[str, Dropping] = {}

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            for use, path in self._paths.items():
                self._open(use, OutputFile(path))
            if self._stream:
                self._add_sink(_MAIN, self._stream, "the output", flushes=True)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @property
    def atomic(self) -> bool:
        """Whether the output is lost unless `finish` is reached."""
        return _MAIN in self._files and self._files[_MAIN].is_draft

    @property
    def keeps_conflicts(self) -> bool:
        """Whether the rows that have a kept row's key but other content are written anywhere."""
        return self._conflicts_go_beside or self._conflicts_have_a_place

    @property
    def conflicts_file(self) -> str | None:
        """The file that has conflicts and nothing else, if there is one."""
        return self._files["conflicts"].name if "conflicts" in self._files else None

    @property
    def _conflicts_have_a_place(self) -> bool:
        settings = self._reader.settings
        as_tokens = settings.on_duplicate == "token" and settings.on_conflict != "drop"
        return as_tokens or settings.on_duplicate == "tag" or bool(self._paths.keys() & {"conflicts", "duplicates"})

    @property
    def _conflicts_go_beside(self) -> bool:
        settings = self._reader.settings
        wanted = settings.mode.claims_keys and settings.on_conflict != "drop"
        return wanted and self.atomic and not self._conflicts_have_a_place

    def write(self, batch: FileBatch, base: int, originals: Mapping[int, bytes], left_out: Collection[int]) -> None:
        """Write a batch, whose positions are `base` plus its lines. `originals` has the claim that each copy met."""
        self._begun()[_MAIN].write(batch, base, originals, left_out)

    def write_lines(self, lines: bytes) -> None:
        self._begun()
        self._sinks[_MAIN].write(lines)

    def set_aside(self, use: str, batch: FileBatch, indexes: Sequence[int]) -> None:
        """Write these rows to the side file for this use, if there is one."""
        if indexes and use == "conflicts" and use not in self._files and self._conflicts_go_beside:
            self._open(use, CompanionFile(self._paths[_MAIN], use, self._reserved))
        if indexes and use in self._files:
            with self._writing(use):
                self._begun()[use].copy(batch, indexes)
            if self._reader.size is None and use in self._paths:
                self._files[use].publish()

    def finish(self) -> None:
        """End every file and put it in its place: the output last, so that a crash leaves every row in some file."""
        for use, writer in self._begun().items():
            with self._writing(use):
                writer.finish()
                if use in self._files:
                    self._files[use].finish()
        for use in sorted(self._files, key=_MAIN.__eq__):
            self._files[use].publish()

    def settle(self) -> None:
        """Return once what was written is on disk, or has been read by a program that still wants more."""
        for use, sink in self._sinks.items():
            if use not in self._files or not self._files[use].closed:
                sink.settle()

    def _open(self, use: str, file: OutputFile) -> None:
        self._files[use] = file
        self._stack.callback(file.close)
        self._add_sink(use, file.file, file.name, flushes=self._reader.size is None)

    def _add_sink(self, use: str, file: BinaryIO, name: str, *, flushes: bool) -> None:
        settings = self._reader.settings
        self._sinks[use] = Sink(file, name, lone_cr=settings.format != "raw", flushes=flushes, lines=not settings.proto)

    def _begun(self) -> dict[str, Dropping]:
        """The form of the output is known only once the input's first lines have been read."""
        reader = self._reader
        for use, sink in self._sinks.items():
            if use not in self._writers:
                on_duplicate = reader.settings.on_duplicate if use == _MAIN else "drop"
                self._writers[use] = writer = self._writer(sink, on_duplicate)
                with self._writing(use):
                    sink.begin(reader.first.bom, reader.first.encoding)
                    writer.begin(reader.table)
        return self._writers

    @contextmanager
    def _writing(self, use: str) -> Iterator[None]:
        """The output's reader may leave early, as `head` does. If a side file's reader leaves, the run has failed."""
        try:
            yield
        except BrokenPipeError:
            if use == _MAIN:
                raise
            raise FirstseenError(
                f"The reader of {self._paths[use]} left early, so the run did not finish. Name a file in its place."
            ) from None

    def _writer(self, sink: Sink, on_duplicate: str) -> Dropping:
        reader = self._reader
        if on_duplicate == "token":
            if reader.parquet or reader.first.encoding != UTF8:
                form = "Parquet" if reader.parquet else reader.first.encoding
                raise SettingsError(f"Tokens go only in UTF-8 text, and this is {form}. Use --on-duplicate tag.")
            return Tokenising(sink, self._stack.enter_context(TemporaryFile()))
        if reader.parquet:
            from firstseen.batch.files.parquet import ParquetWriter

            place_of = self._place_of if on_duplicate == "tag" else None
            parquet = ParquetWriter(sink, reader.layout, place_of)
            self._stack.callback(parquet.abandon)
            return parquet
        sink.as_array = reader.array
        return Tagging(sink, reader.settings.format, self._place_of) if on_duplicate == "tag" else Dropping(sink)

    def _check_paths(self, reserved: Sequence[str]) -> None:
        """Refuse to write twice to one file, or over an input. Only `-o` may name an input."""
        reader = self._reader
        taken = [(source.name, source.status) for source in reader.sources if source.size is not None]
        if self._stream:
            if (reader.parquet or reader.settings.proto) and self._stream.isatty():
                form = "Parquet" if reader.parquet else "Protobuf"
                raise SettingsError(f"{form} comes out as {form}, which a terminal cannot show. Add -o FILE.")
            with suppress(OSError):  # An output in memory has no file.
                status = os.fstat(self._stream.fileno())
                for name, other in taken:
                    if os.path.samestat(status, other):
                        raise SettingsError(f"{name} is both an input and the output. To replace it, use -o {name}.")
                taken.append(("the output", status))
        named = self._paths | {f"reserved {number}": path for number, path in enumerate(reserved)}
        paths = {use: os.path.realpath(path) for use, path in named.items() if path != os.devnull}
        if len(set(paths.values())) < len(paths):
            raise SettingsError("-o, --state and the side files, such as --duplicates, each need a file of their own.")
        for use, path in paths.items():
            if suffix_of(path) == ".parquet" and not reader.parquet:
                raise SettingsError(f"Rows come out as they went in, so {named[use]} would not be Parquet.")
            if reader.parquet and use in self._paths and suffix_of(path) in _TEXT:
                raise SettingsError(f"Parquet comes out as Parquet. Give {named[use]} the extension .parquet.")
            for name, other in taken:
                if is_same_file(path, other):
                    if use != _MAIN:
                        raise SettingsError(f"Writing to {path} would overwrite {name}. Name another file.")
                    if reader.options.get("each"):
                        raise SettingsError(f"--each writes only the array's items, so it cannot replace {name}.")
