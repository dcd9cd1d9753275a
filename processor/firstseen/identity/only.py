"""--only, which picks the records to judge."""

from dataclasses import replace
from typing import Any, NamedTuple

from firstseen.identity.parts import Condition
from firstseen.identity.values import MISSING
from firstseen.model.records import Records

_EXCLUDED_BEFORE_WARNING = 100
_NOTHING_PICKED = (
    "--only has picked no record so far, so none is deduplicated. If that is a surprise, check the expression: text "
    "goes in single quotes and a number in backticks, as in type == 'order' && amount > `0`."
)


class Picked(NamedTuple):
    """A batch in which the records that will not be judged have no value and no document."""

    records: Records
    documents: list[Any]
    excluded: set[int]
    """The indexes of the records of which the expression is false."""

    unjudged: set[int]
    """Those, and the records that do not parse. The expression cannot be tried on them, so they count as keyless."""


class Only:
    def __init__(self, expression: str) -> None:
        self.condition = Condition(expression, "--only")
        self._has_picked = False
        self._excluded = 0

    def pick(self, records: Records, documents: list[Any]) -> Picked:
        is_true = self.condition.is_true
        picked = {index: is_true(each) for index, each in enumerate(documents) if each is not MISSING}
        excluded = {index for index, is_picked in picked.items() if not is_picked}
        unjudged = {index for index, value in enumerate(records.values) if value is not None and index not in picked}
        unjudged |= excluded
        self._has_picked |= any(picked.values())
        self._excluded += len(excluded)
        values = [None if index in unjudged else value for index, value in enumerate(records.values)]
        documents = [MISSING if index in excluded else each for index, each in enumerate(documents)]
        return Picked(replace(records, values=values), documents, excluded, unjudged)

    def warnings(self) -> dict[str, str]:
        return {} if self._has_picked or self._excluded < _EXCLUDED_BEFORE_WARNING else {"--only": _NOTHING_PICKED}
