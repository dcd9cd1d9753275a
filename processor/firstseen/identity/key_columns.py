"""Building the keys of a batch. Each part is read and encoded for all records at once, as a column.

A key's parts are, in order: the topic where keys count per topic, the preset's, --key's, the key function's, and
the content's digest where one of those is a placeholder.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from firstseen.identity import keys as encoding
from firstseen.identity.common_form import common_form
from firstseen.identity.key_function import call_key_function
from firstseen.identity.keys import Column
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, Part
from firstseen.identity.payloads import Parser
from firstseen.identity.placeholders import fill_empty_cells, find_unset_clocks
from firstseen.identity.rules import Rules
from firstseen.identity.values import MISSING, digest
from firstseen.model.records import Records

ParseAgain = Callable[[Sequence[int]], list[Any]]
"""Gives the whole documents of the records at these indexes, which the caller may change."""


def keys_then_ignore(
    rules: Rules,
    parser: Parser,
    records: Records,
    documents: list[Any],
    parse_again: ParseAgain,
    oddities: Counter[str],
    set_apart: Sequence[int],
    unjudged: Collection[int],
) -> Column:
    """Return the keys, and leave the documents without their ignored fields.

    A key part may name an ignored field. One that names an object loses the ignored fields inside it. The records
    that are `set_apart` get their content as one more part, as if they had a placeholder. Those that are `unjudged`
    get no key.
    """
    settings = rules.settings
    named = [part for part in rules.parts if part is not WHOLE_PAYLOAD]
    values = [part.read(records, documents) for part in named]
    pairs, early = list(zip(named, values)), rules.parts_with_ignored_fields
    columns = [encoding.encode_parts(each, rules.folds(part), oddities) for part, each in pairs[:early]]
    rules.remove_ignored(documents)
    if rules.mixed:
        pairs = [(part, list(map(common_form, each))) for part, each in pairs]
    columns += [encoding.encode_parts(each, rules.folds(part), oddities) for part, each in pairs[early:]]
    need_content = (
        _with_placeholders(rules, parser, records, named, values, columns) if rules.finds_placeholders else set()
    )
    need_content.update(set_apart)
    if rules.whole:
        if rules.raw:
            whole = encoding.encode_raw_values(records.values, settings.fold_case)
        else:
            whole = encoding.encode_documents(documents, settings.fold_case)
        rest = iter(columns)
        columns = [whole if part is WHOLE_PAYLOAD else next(rest) for part in rules.parts]
    if rules.function:
        returned = call_key_function(
            rules.function,
            records,
            lambda index: parse_again([index])[0],
            fold_case=settings.fold_case,
            skipped=unjudged if rules.changes else {at for at, value in enumerate(records.values) if value is None},
        )
        if rules.finds_placeholders:
            need_content.update(rules.placeholders.find_in_joined(returned))
        columns.append(returned)
    if rules.per_topic:
        columns.insert(0, encoding.encode_parts(rules.key_scopes(records), False, oddities))
    if need_content and not rules.whole:
        columns[-1] = _with_content(rules, columns, need_content, records, parse_again, oddities)
    keys = encoding.join_parts(columns, settings.hash_keys, oddities)
    return [None if index in unjudged else key for index, key in enumerate(keys)] if unjudged else keys


def _with_placeholders(
    rules: Rules, parser: Parser, records: Records, parts: list[Part], values: list[list[Any]], columns: list[Column]
) -> set[int]:
    """Return the indexes of the records that have a placeholder among their key parts."""
    need_content = set(fill_empty_cells(columns, values) if rules.table else ())
    for part, each, column in zip(parts, values, columns):
        if part is not TOPIC:
            need_content.update(rules.placeholders.find(column))
        if part in rules.clocks:
            need_content.update(find_unset_clocks(column, is_time=rules.clocks[part]))
        if part.gathers:
            need_content.update(rules.placeholders.find_within(each, rules.settings.fold_case))
    if parts and not (rules.preset or rules.function) and all(part.needs_payload for part in parts):
        need_content.update(parser.unset(records, [part.path for part in parts], columns[0]))
    return need_content


def _with_content(
    rules: Rules,
    columns: list[Column],
    need_content: set[int],
    records: Records,
    parse_again: ParseAgain,
    oddities: Counter[str],
) -> Column:
    """Return the last column, with the content's digest added as one more part of these records' keys."""
    last, fold_case = list(columns[-1]), rules.settings.fold_case
    indexes = [at for at in need_content if records.values[at] is not None and all(column[at] for column in columns)]
    if not indexes:
        return last
    counted = oddities.copy()
    documents = parse_again(indexes)
    oddities &= counted  # Parsing a payload a second time must not count its oddities again.
    rules.remove_ignored(documents)
    for index, document, content in zip(indexes, documents, encoding.encode_documents(documents, fold_case)):
        if document is MISSING or content is None:
            content = encoding.DIGEST + digest(b"r" + (records.values[index] or b""))
        last[index] = encoding.SEPARATOR.join((last[index] or b"", content))
    oddities["placeholder_key"] += len(indexes)
    return last
