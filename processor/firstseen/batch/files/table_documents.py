"""A table's rows as the documents that `Identity` reads, and a quick way to tell whether two of them differ."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from firstseen.batch.files.batch import Cells, combined, hashes_of
from firstseen.batch.files.deciding import DecidingValues
from firstseen.identity.columns import Columns
from firstseen.identity.values import canonical_all
from firstseen.model.records import Records
from firstseen.settings import Settings

_DECIMAL_COMMA = re.compile(r"\s*[+-]?(?:[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})|0,[0-9]+)")  # 1,234 may be a thousand


class TableDocuments:
    """One batch. `labels` name its columns, and `named` says whether the settings name any of them."""

    def __init__(
        self,
        cells: Cells,
        records: Records,
        labels: Sequence[str],
        settings: Settings,
        deciding: DecidingValues,
        *,
        named: bool,
    ) -> None:
        self._cells, self._records, self._settings, self._deciding = cells, records, settings, deciding
        self._places = {label: place for place, label in enumerate(labels)}
        self._named, self._overfull = named, cells.overfull(len(labels))

    def documents(self, *, exact: bool = True) -> Sequence[Any]:
        """Unless they are `exact`, spaces in front of a cell and the spelling of an empty one do not count."""
        columns = Columns(len(self._records), list(self._places), lambda labels: self._read(labels, exact))
        if not self._overfull:
            return columns
        documents = columns.as_dicts()
        for index in self._overfull:
            # An unquoted separator has shifted the cells, so a named column may hold another's text.
            extra = {"\0": repr(self._cells.row(index)[len(self._places) :])}
            documents[index] = None if self._named else documents[index] | extra
        return documents

    def fingerprints(self) -> list[int]:
        """Fingerprints that hold only within this run. They skip the key, which is equal where they are compared."""
        settings = self._settings
        compared = {*(settings.compare or self._places)} - {*settings.ignore, *settings.key}
        places = sorted(self._places[label] for label in compared if label != settings.time)
        parts = [self._cells.hashes(places)]
        if settings.time in compared:
            parts.append(hashes_of(canonical_all(self._times), len(self._records)))
        fingerprints: list[int] = np.maximum(combined(parts).view(np.uint64) >> 32, 1).tolist()
        return fingerprints

    def _read(self, labels: list[str], exact: bool) -> list[list[Any]]:
        settings, places = self._settings, self._places
        # Spaces before a key or a time never count, and nor does the way that an empty one is spelled.
        strict = [label for label in labels if exact and label not in settings.key and label != settings.time]
        columns = dict(zip(strict, self._cells.exact_columns([places[label] for label in strict]) if strict else ()))
        for label in labels:
            if label not in columns:
                columns[label] = self._times if label == settings.time else self._cells.column(places[label])
            if settings.tolerance and label not in settings.key and self._cells.is_text:
                columns[label] = list(map(_with_decimal_point, columns[label]))
        return list(map(columns.__getitem__, labels))

    @cached_property
    def _times(self) -> list[Any]:
        """Times are rewritten as ISO 8601, so that a row which is saved in another spelling is no change."""
        cells = self._cells.column(self._places[str(self._settings.time)])
        if not self._cells.is_text:
            cells = [cell if cell is None else str(cell) for cell in cells]
        for index in self._overfull:
            cells[index] = None
        return self._deciding.times(cells, self._records)


def _with_decimal_point(cell: str | None) -> str | None:
    return cell.replace(",", ".") if cell and "," in cell and _DECIMAL_COMMA.fullmatch(cell) else cell
