"""What --key and --time can name: a payload path, a header, a piece of the record, or a JMESPath expression."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.oddities import Unparsable
from firstseen.identity.paths import Path, parse_path
from firstseen.identity.values import MISSING, normalise
from firstseen.model.records import Records

# In these JMESPath nodes, only the first child reads the document. The others read what that gives.
_CHAINS = ("subexpression", "index_expression", "pipe", "projection", "filter_projection", "value_projection")


@dataclass(frozen=True, slots=True)
class Part:
    """Something that gives a value for each record, such as a field or a header."""

    name: str
    read: Callable[[Records, list[Any]], list[Any]]
    """Given records and their documents, return normal values, or bytes as they came."""
    needs_payload: bool = False
    path: Path | None = None
    gathers: bool = False
    """Whether it is a JMESPath expression that collects several fields into a list or an object."""

    alternatives: "tuple[Part, ...]" = ()
    """For `A || B`, the parts that it chooses from."""

    @property
    def fields(self) -> list[Path]:
        """The payload fields that it names directly."""
        return [part.path for part in self.alternatives or [self] if part.path]


WHOLE_PAYLOAD = Part("record:value", lambda _, documents: documents, needs_payload=True)
TOPIC = Part("record:topic", lambda records, _: records.topics)
_KAFKA_KEY = Part("record:key", lambda records, _: records.keys)
_PARTITION = Part("record:partition", lambda records, _: records.partitions)
_RECORD_PARTS = {part.name: part for part in (_KAFKA_KEY, WHOLE_PAYLOAD, TOPIC, _PARTITION)}
_FIRST_ALTERNATIVE = re.compile(r"""((?:"(?:[^"\\]|\\.)*+"|[^"|]|\|(?!\|))*+)\|\|""")


def parse_field(text: str, flag: str, *, table: bool) -> Path:
    """Read the name of a payload field. In a table it is a column's name, exactly as given."""
    if table:
        return Path((text,))
    prefix, colon, _ = text.partition(":")
    if colon and prefix.lower() in ("header", "headers", "record", "jmespath"):
        takes = (
            f"a payload path, header:NAME, {', '.join(_RECORD_PARTS)} or jmespath:EXPR"
            if flag in ("--key", "--time")
            else "only payload paths, such as a.b[0]"
        )
        raise SettingsError(f"{flag} takes {takes}, not {text!r}. If that is a field's name, put it in double quotes.")
    return parse_path(text, flag)


def parse_part(text: str, flag: str, *, table: bool) -> Part:
    """Read one value of --key or --time."""
    texts = []
    # JMESPath has a || of its own, and a column's name is taken as it is.
    while not (table or text.startswith("jmespath:")) and (found := _FIRST_ALTERNATIVE.match(text)):
        texts.append(found[1].strip())
        text = text[found.end() :].strip()
    parts = [_single_part(each, flag, table) for each in (*texts, text)]
    return _first_present(parts, flag) if texts else parts[0]


def _first_present(parts: list[Part], flag: str) -> Part:
    if WHOLE_PAYLOAD in parts:
        raise SettingsError(f"{flag} cannot choose record:value with ||. Name fields or headers.")

    def read(records: Records, documents: list[Any]) -> list[Any]:
        rows = zip(*(part.read(records, documents) for part in parts))
        return [next((value for value in row if value not in (None, MISSING, "", b"")), None) for row in rows]

    return Part(
        " || ".join(part.name for part in parts),
        read,
        needs_payload=any(part.needs_payload for part in parts),
        gathers=any(part.gathers for part in parts),
        alternatives=tuple(parts),
    )


def _single_part(text: str, flag: str, table: bool) -> Part:
    prefix, _, rest = text.partition(":")
    if text in _RECORD_PARTS:
        return _RECORD_PARTS[text]
    if prefix == "header" and rest and not table:
        return Part(text, lambda records, _: [dict(pairs).get(rest) if pairs else None for pairs in records.headers])
    if prefix == "jmespath" and rest:
        return _expression_part(rest.strip(), flag)
    path = parse_field(text, flag, table=table)
    return Part(text if table else str(path), lambda _, documents: path.get_all(documents), True, path)


class Condition:
    """A JMESPath expression as a test of a document. `members` are the top-level members that it names."""

    def __init__(self, source: str, flag: str) -> None:
        self._evaluate, nodes = _compiled(source.removeprefix("jmespath:"), flag)
        self.members = list(dict.fromkeys(_members_named(nodes[0])))

    def is_true(self, document: Any) -> bool:
        return (found := self._evaluate(document)) is not False and found not in (None, "", [], {})


def _members_named(node: dict[str, Any]) -> list[str]:
    if node["type"] == "field":
        return [node["value"]]
    children = [] if node["type"] in ("expref", "slice") else node["children"]
    if node["type"] in _CHAINS:
        children = [child for child in children if child["type"] != "current"][:1]
    return [name for child in children for name in _members_named(child)]


def _compiled(source: str, flag: str) -> tuple[Callable[[Any], Any], list[dict[str, Any]]]:
    """Return a function that evaluates an expression, giving None where that fails, and the expression's nodes."""
    import jmespath

    from firstseen.identity.expressions import OPTIONS, check_calls

    try:
        expression = jmespath.compile(source)
        nodes = list(_nodes(expression.parsed))
        check_calls(nodes)
    except (ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise SettingsError(f"{flag} {source[:200]!r} is not a JMESPath expression: {reason}") from None

    def evaluate(document: Any) -> Any:
        try:
            return normalise(expression.search(document, OPTIONS))
        except (ValueError, TypeError, ArithmeticError, RecursionError, Unparsable):  # such as length() of a number
            return None

    return evaluate, nodes


def _expression_part(source: str, flag: str) -> Part:
    evaluate, nodes = _compiled(source, flag)
    gathers = any(node["type"].startswith("multi_select") for node in nodes)

    def search(document: Any) -> Any:
        found = None if document is MISSING else evaluate(document)
        # `[a, b]` gives [null, null] where both are absent, and `items[*].id` gives []: neither is a usable key.
        items = found.values() if type(found) is dict else found if type(found) is list else [found]
        return None if not items or (gathers and any(item is None or item == "" for item in items)) else found

    return Part(f"jmespath:{source}", lambda _, documents: list(map(search, documents)), True, gathers=gathers)


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)
