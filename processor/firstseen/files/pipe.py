"""The work of `firstseen pipe`: read, judge, write, and only then save the state."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from firstseen.errors import FirstseenError, SettingsError
from firstseen.files.batch import Batch
from firstseen.files.newest import with_newest
from firstseen.files.outputs import Outputs
from firstseen.files.reader import FileReader
from firstseen.model.claims import ROW, Candidates, Verdicts
from firstseen.settings import FOREVER
from firstseen.stores.memory import MemoryStore

_log = logging.getLogger(__name__)
_CLOCK_SLACK_MS = 1000


@dataclass(slots=True)
class Summary:
    """`read` is `kept` + `duplicates` + `dead_letters`."""

    read: int = 0
    kept: int = 0
    duplicates: int = 0
    dead_letters: int = 0
    conflicts: int = 0  # among the duplicates
    keyless: int = 0  # among the kept, or the dead letters
    untimed: int = 0  # among the kept
    skipped: int = 0  # not among those read: see FileReader.skipped


class Pipe:
    """One run over the reader's files. `side_files` names a file for `duplicates`, `conflicts` or `dead_letters`."""

    def __init__(
        self,
        reader: FileReader,
        *,
        keep_last: bool = False,
        use_redis: bool = False,
        side_files: Mapping[str, str] | None = None,
    ) -> None:
        self.summary = Summary()
        self._reader, self._settings = reader, reader.settings
        self._keep_last, self._use_redis, self._side_files = keep_last, use_redis, side_files or {}
        self._bases: list[int] = []  # A row's position is its file's base plus its line. Zero is an earlier run.
        self._warned: set[str] = set()
        if self._settings.on_duplicate == "token" and (keep_last or use_redis):
            flag = "--keep last" if keep_last else "--redis"
            raise SettingsError(f"A token points to an earlier row of the same output, so it cannot go with {flag}.")
        if keep_last and self._settings.window != FOREVER and not use_redis:
            raise SettingsError("--keep last leaves one row a key in the whole input. Set --window forever.")

    def run(self, output: BinaryIO | str | Path, advance: Callable[[int], None] = lambda count: None) -> None:
        """Deduplicate into a file or a path, counting in `summary`. Raises BrokenPipeError if its reader leaves."""
        with ExitStack() as stack:
            self._outputs = stack.enter_context(Outputs(self._reader, output, self._side_files, self._place_of))
            if self._only_drops_lines():
                self._drop_lines(advance)
                self._outputs.finish()
                return
            store = MemoryStore(self._settings, self._reader.identity.unchanged, retain_ms=self._retention())
            saved = None
            if self._use_redis:
                from firstseen.files.saved_state import SavedState

                saved = SavedState(self._settings, self._reader.identity.key_settings, store)
                stack.callback(saved.close)
            self._copy((saved or store).judge, advance)
            self._outputs.finish()
            if saved:
                self._outputs.settle()
                saved.save()

    def _only_drops_lines(self) -> bool:
        settings = self._settings
        plain = (settings.format, settings.mode, settings.on_duplicate, settings.window) == (
            "raw",
            "first",
            "drop",
            FOREVER,
        )
        extras = (settings.key, settings.preset, settings.time, settings.fold_case, self._side_files)
        return plain and not any((*extras, self._keep_last, self._use_redis))

    def _drop_lines(self, advance: Callable[[int], None]) -> None:
        from firstseen.files.digests import SeenLines

        seen, summary = SeenLines(), self.summary
        for block in self._reader.line_blocks(advance):
            data, read, kept = seen.keep_new(block)
            summary.read += read
            summary.kept += kept
            summary.duplicates += read - kept
            self._outputs.write_lines(data)

    def _retention(self) -> int | None:
        if not self._settings.time and not self._use_redis:  # By the clock, no row is ever late.
            return self._settings.window + _CLOCK_SLACK_MS
        # Files end, so all can be remembered, and the result does not depend on how fast they are read.
        return FOREVER if self._use_redis or self._reader.size is not None else None

    def _copy(self, judge: Callable[[Candidates], Verdicts], advance: Callable[[int], None]) -> None:
        placed = self._placed(advance)
        staged = with_newest(placed, bool(self._settings.time)) if self._keep_last else ((*p, {}) for p in placed)
        for batch, base, replaced in staged:
            keyless = self._keyless(batch)
            if keyless and self._settings.on_missing_key == "stop":
                raise FirstseenError(f"{self._no_key(batch, keyless[0])} Mend it, or use --on-missing-key pass.")
            dead = keyless if self._settings.on_missing_key == "dead-letter" else []
            claims = replaced | self._judge(judge, batch, base, replaced)
            originals = {index: ROW.unpack(claim)[1] for index, claim in claims.items()}
            self._outputs.write(batch, base, originals, set(dead))
            self._account(batch, claims, keyless, dead)
            self._outputs.check_conflicts(self.summary.conflicts)
        self.summary.skipped = self._reader.skipped
        if self.summary.keyless and self.summary.keyless == self.summary.read:
            raise self._reader.no_row_has_a_key()

    def _placed(self, advance: Callable[[int], None]) -> Iterator[tuple[Batch, int]]:
        end = 0
        time_matters = self._settings.window != FOREVER or self._keep_last or self._settings.mode == "changes"
        for batch in self._reader.batches(advance):
            self._bases += [end] * (batch.records.partitions[0] + 1 - len(self._bases))
            end = self._bases[-1] + batch.records.offsets[-1]
            # The clock says nothing of when a row in a file happened, and doubt never means drop.
            batch.untimed = [index for index in batch.untimed if time_matters and batch.identities.keys[index]]
            for index in batch.untimed:
                batch.identities.keys[index] = None
            yield batch, self._bases[-1]

    def _keyless(self, batch: Batch) -> list[int]:
        untimed = set(batch.untimed)
        return [index for index, key in enumerate(batch.identities.keys) if key is None and index not in untimed]

    def _judge(
        self, judge: Callable[[Candidates], Verdicts], batch: Batch, base: int, replaced: dict[int, bytes]
    ) -> dict[int, bytes]:
        """Return the claim that each duplicate met. All rows count as one partition, since files have an order."""
        found, lines = batch.identities, batch.records.offsets
        indexes = [index for index, key in enumerate(found.keys) if key is not None and index not in replaced]
        times = [found.times[index] for index in indexes]
        candidates = Candidates(
            keys=[found.keys[index] or b"" for index in indexes],
            rows=[ROW.pack(0, base + lines[index], found.times[index], found.fingerprints[index]) for index in indexes],
            times=times,
            timestamps=times,
            readings=[found.readings[index] for index in indexes] if found.readings else [],
        )
        return {indexes[at]: claim for at, claim in judge(candidates).originals.items()}

    def _account(self, batch: Batch, claims: dict[int, bytes], keyless: list[int], dead: list[int]) -> None:
        """Count, warn once of each kind of trouble, and write the side files."""
        fingerprints, summary = batch.identities.fingerprints, self.summary
        duplicates = sorted(claims)
        conflicts = [index for index in duplicates if ROW.unpack(claims[index])[3] not in (0, fingerprints[index])]
        summary.read += len(batch.raw)
        summary.kept += len(batch.raw) - len(claims) - len(dead)
        summary.duplicates += len(claims)
        summary.dead_letters += len(dead)
        summary.conflicts += len(conflicts)
        summary.keyless += len(keyless)
        summary.untimed += len(batch.untimed)

        if keyless and not dead:
            self._warn("keyless", f"{self._no_key(batch, keyless[0])} Such rows pass.")
        if batch.untimed:
            place = _place(batch, batch.untimed[0])
            self._warn("untimed", f"{place} has no readable {self._settings.time} (see --time-format). Such rows pass.")
        if batch.identities.oddities["nothing_to_compare"]:
            self._warn("compare", "Some rows have none of the --compare fields, so all their fields are compared.")
        if conflicts and not self._keep_last and "conflicts" not in self._side_files:
            original = self._place_of(ROW.unpack(claims[conflicts[0]])[1])
            self._warn(
                "conflict",
                f"{_place(batch, conflicts[0])} has the key of {original} but other content. If that is unexpected, "
                "check --key; --conflicts FILE keeps such rows.",
            )

        if "conflicts" in self._side_files:
            duplicates = sorted(set(duplicates).difference(conflicts))
        for use, indexes in (("duplicates", duplicates), ("conflicts", conflicts), ("dead_letters", dead)):
            self._outputs.set_aside(use, batch, indexes)

    def _no_key(self, batch: Batch, index: int) -> str:
        problem = f"{_place(batch, index)} has no usable {self._reader.identity.key_names}"
        oddities, table = batch.identities.oddities, self._reader.table
        if table:
            return problem + (
                ": it has more cells than the header." if len(batch.cells[index]) > len(table.columns) else "."
            )
        if oddities["invalid_utf8"]:
            return f"{problem}, and some lines are not UTF-8 (see --encoding)."
        if oddities["unparsable"]:
            return f"{problem}, and some lines are not JSON (a table needs --format csv)."
        return problem + "."

    def _place_of(self, position: int) -> str:
        if not position:
            return "an earlier run"
        number = bisect_left(self._bases, position) - 1
        return f"{self._reader.sources[number].name}:{position - self._bases[number]}"

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("%s", message)


def _place(batch: Batch, index: int) -> str:
    return f"{batch.records.topics[index]}:{batch.records.offsets[index]}"
