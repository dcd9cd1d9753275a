"""From a key as a person types it to the stored keys that it may mean."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import product

from firstseen.errors import SettingsError
from firstseen.identity import keys as encoding
from firstseen.identity.common_form import common_form
from firstseen.identity.keys import Column
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, Part
from firstseen.identity.placeholders import EMPTY_CELL
from firstseen.identity.rules import Rules
from firstseen.rules.barriers import tombstone_key
from firstseen.settings.topic_names import merged_name

_TOMBSTONE = encoding.describe_key(tombstone_key(b""))
"""How the key of a Debezium delete's tombstone ends when it is shown."""


def keys_for(rules: Rules, texts: Sequence[str]) -> list[bytes]:
    """Return the keys that typed parts may mean. One text may also be a whole key, as `describe_key` shows it.

    Where keys count per topic the topic comes first, and may be left out for the topics of --input. A mirrored topic
    may go by its own name, or by the one that it shares.
    Raises SettingsError if no key has that many parts.
    """
    if rules.settings.preset == "debezium" and (whole := encoding.SHOWN_SEPARATOR.join(texts)).endswith(_TOMBSTONE):
        return list(map(tombstone_key, keys_for(rules, [whole.removesuffix(_TOMBSTONE)])))
    spellings = [list(texts)]
    found: Column = []
    if len(texts) == 1:
        spellings.append(texts[0].split(encoding.SHOWN_SEPARATOR))
        found.append(encoding.shown_digest(texts[0]))
    if rules.per_topic:
        spellings += [[merged_name(rules.settings.input_regex, typed[0]), *typed[1:]] for typed in spellings if typed]
        spellings += [[topic, *typed] for typed in spellings for topic in rules.settings.input]
    parts: list[Part | None] = [TOPIC, *rules.parts] if rules.per_topic else [*rules.parts]
    fitting = [typed for typed in spellings if _fits(rules, typed, len(parts))]
    if not fitting and not any(found):
        names = ", ".join([TOPIC.name] * rules.per_topic + rules.part_names)
        raise SettingsError(
            f"This pipeline's key is made of: {names}. Give one value for each, in that order, and join them with | "
            "inside quotes."
        )
    for typed in fitting:
        rows = list(product(*map(partial(_encodings_of, rules), typed, parts + [None] * len(typed))))
        if rows:
            found += encoding.join_parts(list(map(list, zip(*rows))), rules.settings.hash_keys, Counter())
    return list(dict.fromkeys(filter(None, found)))


def _fits(rules: Rules, typed: list[str], count: int) -> bool:
    if rules.function:
        return len(typed) > count
    with_content = len(typed) == count + 1 and encoding.shown_digest(typed[-1]) is not None
    return len(typed) == count or with_content


def _encodings_of(rules: Rules, text: str, part: Part | None) -> list[bytes]:
    fold_case = rules.folds(part) if part else rules.settings.fold_case
    if rules.table and not text:
        return [EMPTY_CELL]
    values = encoding.values_of_text(text)
    if part is not WHOLE_PAYLOAD:
        for ignored, field in product(rules.ignore, part.fields if part else ()):
            if inner := ignored.inside(field):
                inner.remove_all(values)
        values = list(map(common_form, values)) if rules.mixed else values
        encoded = encoding.encode_parts(values, fold_case, Counter())
    elif rules.raw:
        encoded = encoding.encode_raw_values([text.encode(errors="surrogateescape")], fold_case)
    else:
        rules.remove_ignored(values)
        encoded = encoding.encode_documents(values, fold_case)
    return list(filter(None, [*encoded, encoding.shown_digest(text)]))
