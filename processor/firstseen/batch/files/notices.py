"""What `pipe` warns of, once for each kind of trouble."""

import logging
from collections.abc import Collection
from functools import partial
from typing import Any

from firstseen.batch.engine.examples import Examples
from firstseen.batch.engine.lookup import Outcome
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.positions import Positions, position_in
from firstseen.batch.files.reader import FileReader
from firstseen.identity.differences import differing_fields, ways_on

_log = logging.getLogger(__name__)


class Notices:
    def __init__(
        self, reader: FileReader, positions: Positions, side_files: Collection[str], keeps_conflicts: bool
    ) -> None:
        self._reader, self._positions, self._settings = reader, positions, reader.settings
        self._warned: set[str] = set()
        can_conflict = self._settings.mode.claims_keys and (self._settings.key or self._settings.preset)
        expected = self._settings.copies_differ or self._settings.on_conflict or "conflicts" in side_files
        self._examples = Examples() if can_conflict and not expected else None
        self._keeps_conflicts = keeps_conflicts

    def about(self, batch: FileBatch, rows: list[bytes], outcome: Outcome, keyless: list[int]) -> None:
        settings, oddities = self._settings, batch.identities.oddities
        if keyless and settings.on_missing_key == "pass":
            self._once("keyless", f"{self.no_key(batch, keyless[0])} Such rows pass.")
        if batch.untimed:
            place = _place(batch, batch.untimed[0])
            self._once("untimed", f"{place} has no readable {settings.time} (see --time-format). Such rows pass.")
        for subject, warning in batch.identities.warnings.items():
            self._once(subject, warning)
        if oddities["nothing_to_compare"]:
            self._once("compare", "Some rows have none of the --compare fields, so all their fields are compared.")
        if oddities["unranked"]:
            self._once("keep", f"Some rows have no value at {settings.keep_path}. Any copy with one is better.")
        if self._examples:
            documents = partial(self._reader.document, batch)
            self._examples.keep(rows, batch.records, documents)
            if outcome.conflicts:
                self._conflict(batch, outcome, self._examples.pairs(outcome, documents))

    def no_key(self, batch: FileBatch, index: int) -> str:
        problem = f"{_place(batch, index)} has no usable {self._reader.identity.key_names}"
        oddities, table = batch.identities.oddities, self._reader.table
        if table:
            return problem + (", and some rows have more cells than the header." if oddities["unparsable"] else ".")
        if oddities["unparsable"] and self._settings.proto:
            return f"{problem}, and some messages do not parse as {self._settings.message}."
        if oddities["invalid_utf8"]:
            return f"{problem}, and some lines are not UTF-8 (see --encoding)."
        if oddities["unparsable"]:
            return f"{problem}, and some lines are not JSON (a table needs --format csv)."
        return problem + "."

    def _conflict(self, batch: FileBatch, outcome: Outcome, pairs: list[tuple[Any, Any]]) -> None:
        """If the original is no longer to be had, say what is known, and warn again when one can be compared."""
        positions = {index: position_in(outcome.originals[index]) for index in outcome.conflicts}
        index = next(filter(positions.get, positions), outcome.conflicts[0])
        if not pairs and positions[index]:
            original = self._reader.read_again(*self._positions.file_and_line(positions[index]))
            pairs = [] if original is None else [(original, self._reader.document(batch, index))]
        advice = ways_on(self._settings, differing_fields(self._settings, pairs))
        remedy = "No such row is discarded" if self._keeps_conflicts else "--conflicts FILE keeps such rows"
        remedy += "" if positions[index] else ", and --mode changes writes them as changes"
        self._once(
            "fields" if pairs else "conflict",
            f"{_place(batch, index)} has the key of {self._positions.describe(positions[index])} but other content. "
            f"{remedy}. {advice}",
        )
        if pairs:
            self._examples = None

    def _once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("%s", message)


def _place(batch: FileBatch, index: int) -> str:
    return f"{batch.records.topics[index]}:{batch.records.offsets[index]}"
