"""Settings that make no sense together. Each message says how to put it right."""

from collections.abc import Iterator

from firstseen.model.stores import STORES
from firstseen.settings.durations import FOREVER
from firstseen.settings.fields import SettingFields
from firstseen.settings.values import LONGEST_NAME, LONGEST_TOPIC


def conflicts_in(settings: SettingFields) -> Iterator[str]:
    """What is wrong for any command."""
    yield from _topics(settings)
    if settings.time_format and not (settings.time or settings.keep_path):
        yield "--time-format says how the field of --time or --keep is spelled. Add --time, or leave it out."
    yield from _proto(settings)
    yield from _mode(settings)
    yield from _keep(settings)
    yield from _on_conflict(settings)
    yield from _store(settings)


def missing_for_kafka(settings: SettingFields, needs_key: bool) -> Iterator[str]:
    """What is wrong for a command that works on topics."""
    if not settings.input and not settings.input_regex:
        yield "No input is set. Name the topic to read with --input, or several with --input-regex."
    if not settings.output:
        yield "No output is set. Name the topic for unique records with --output."
    elif len(settings.pipeline) > LONGEST_NAME:
        yield "The output's name is too long to name the pipeline after. Give a --name."
    if needs_key and not settings.key and not settings.preset:
        yield "No key is set. Say what makes two records the same, as in --key event_id, or choose a --preset."
    yield from _keep_on_topics(settings)
    if settings.format in ("csv", "tsv"):
        yield f"--format {settings.format} is for files, whose header names the columns. For topics, use --format raw."
    if settings.lacks_registry:
        otherwise = ", or --proto FILE and --message NAME" if "protobuf" in settings.formats else ""
        yield f"--format {settings.format} needs its schemas. Give --schema-registry URL{otherwise}."
    yield from unused(settings).values()


def unused(settings: SettingFields) -> dict[str, str]:
    """The settings that would have no effect on a pipeline, each with what to say."""
    found = {}
    for name in STORES[settings.store].unused_sizes:
        if getattr(settings, name) != type(settings).model_fields[name].default:
            found[name] = f"--{name.replace('_', '-')} sizes a Bloom filter. Add --store bloom, or leave it out."
    if settings.schema_registry and not settings.registry_formats:
        found["schema_registry"] = (
            "--schema-registry and --proto both give the schema. Keep the one that the producers use."
            if settings.proto
            else "--schema-registry is for --format avro, protobuf or json-schema. Add one, or leave it out."
        )
    return found


def _proto(settings: SettingFields) -> Iterator[str]:
    if settings.proto and not settings.message:
        yield "--proto needs to know which message the payloads are. Add --message NAME."
    if settings.message and not (settings.proto or (settings.registry_formats and len(settings.formats) > 1)):
        yield "--message names a message of a .proto file. Add --proto FILE, or leave it out."
    if settings.proto and "protobuf" not in settings.formats:
        yield f"--proto is for Protobuf, not for --format {settings.format}. Leave one out."


def _topics(settings: SettingFields) -> Iterator[str]:
    if settings.input and settings.input_regex:
        yield "--input and --input-regex are both set. Keep one: a pattern can list topics, as in 'orders|refunds'."
    if settings.output == "{topic}":
        yield "--output {topic} would make each input its own output. Add to it, as in '{topic}.clean'."
        return
    if settings.input_regex and settings.output and "{topic}" not in settings.output:
        yield "--input-regex gives each topic its own output. Put {topic} in --output, as in '{topic}.clean'."
    outputs = dict.fromkeys(filter(None, map(settings.output_for, settings.input or ["{topic}"])))
    if any(len(output) > LONGEST_TOPIC for output in outputs):
        yield f"--output makes a name longer than Kafka's {LONGEST_TOPIC} characters. Shorten it."
    uses = dict.fromkeys(settings.input, "--input")
    for flag, topic in (
        *(("--output", output) for output in outputs),
        ("--duplicates", settings.duplicates),
        ("--conflicts", settings.conflicts),
        ("--dead-letters", settings.dead_letters),
    ):
        if topic and uses.setdefault(topic, flag) != flag:
            yield f"The topic {topic} is both {uses[topic]} and {flag}. Give {flag} a topic of its own."
    if settings.on_missing_key == "dead-letter" and not settings.dead_letters:
        yield "--on-missing-key dead-letter needs somewhere to put those records. Add --dead-letters."


def _mode(settings: SettingFields) -> Iterator[str]:
    if settings.mode.claims_keys and settings.tolerance:
        yield "--tolerance compares a reading with the last kept one. Add --mode changes, or leave it out."
    if settings.mode.compares_readings:
        if settings.preset == "debezium":
            yield "--preset debezium gives each change its own key, so --mode changes has no use. Leave one out."
        if settings.conflicts:
            yield "--conflicts is for --mode first: in mode changes a different payload is kept. Leave it out."
        if not STORES[settings.store].holds_records:
            yield f"--store {settings.store} holds no values, which --mode changes compares. Use --store exact."
    if settings.warm_up and settings.start in (None, "earliest"):
        yield "--warm-up reads the window before the start. Add --start latest, --start TIME or --start group:NAME."


def _keep(settings: SettingFields) -> Iterator[str]:
    if settings.sliding:
        if settings.keep != "first":
            yield "--sliding drops copies for as long as they come, so --keep could never choose. Leave one out."
        if settings.mode.compares_readings:
            yield "--sliding is for --mode first. To stop the heartbeats of mode changes, use --window forever."
        if not STORES[settings.store].knows_originals:
            yield "--sliding notes the time of each copy, which --store bloom cannot hold. Use --store exact."
        if settings.window == FOREVER:
            yield "--sliding waits for a window of silence, and forever has no end. Set one, as in --window 10m."
    if settings.keep != "first" and settings.on_duplicate == "token":
        yield f"A token points to an earlier record, and --keep {settings.keep} may keep a later one. Leave one out."
    if (settings.sliding or settings.keep_path) and (settings.conflicts or settings.on_conflict):
        yield (
            f"Under {'--sliding' if settings.sliding else '--keep'} copies are expected to differ, so none is a "
            f"conflict. Leave {'--conflicts' if settings.conflicts else '--on-conflict'} out; --duplicates keeps them."
        )


def _keep_on_topics(settings: SettingFields) -> Iterator[str]:
    store = STORES[settings.store]
    if settings.sliding and not store.slides:
        yield f"--sliding notes the time of each copy, which --store {store.name} cannot hold. Use --store exact."
    if settings.keep == "first":
        if settings.hold:
            yield "--hold waits for a better copy. Say which is better, as in --keep max:rssi, or leave it out."
        return
    if settings.mode.compares_readings:
        yield "--keep chooses among copies, and --mode changes keeps every changed value. Leave one out."
    elif settings.preset == "debezium":
        yield "--keep chooses among copies that differ, and those of a Debezium event do not. Leave it out."
    elif not store.knows_originals:
        yield "--keep must know which copy of a key was kept, which --store bloom does not. Use --store compact."
    elif not settings.hold:
        yield f"A topic has no end, so --keep {settings.keep} must know how long to wait for copies. Add --hold 200ms."
    elif settings.hold * 4 > settings.grace:
        yield "--hold must be at most a quarter of --grace, or the wait would count as lag. Lengthen --grace."
    if settings.keep == "last" and (settings.conflicts or settings.on_conflict):
        yield (
            "Under --keep copies are expected to differ, so none is a conflict. "
            f"Leave {'--conflicts' if settings.conflicts else '--on-conflict'} out; --duplicates keeps them."
        )


def _on_conflict(settings: SettingFields) -> Iterator[str]:
    if settings.on_conflict and settings.mode.compares_readings:
        yield "--on-conflict is for --mode first: in mode changes a different payload is kept. Leave it out."
    if settings.on_conflict == "set-aside" and not STORES[settings.store].knows_originals:
        yield "--on-conflict set-aside compares content, which --store bloom does not hold. Use --store compact."
    for flag, used in (
        ("--conflicts", settings.conflicts),
        ("--duplicates", settings.duplicates),
        ("--on-duplicate tag", settings.on_duplicate == "tag"),
    ):
        if used and settings.on_conflict == "drop":
            yield f"--on-conflict drop discards conflicts, and {flag} keeps them. Leave one of the two out."


def _store(settings: SettingFields) -> Iterator[str]:
    if not STORES[settings.store].approximate:
        return
    if settings.compare:
        yield "--compare finds conflicts, which --store bloom cannot. Leave it out, or use --store compact."
    if settings.expected_keys is None:
        yield "--store bloom must be sized. Add --expected-keys, the number of distinct keys in one window."
    for flag, used in (
        ("--duplicates", settings.duplicates),
        ("--conflicts", settings.conflicts),
        ("--on-duplicate token", settings.on_duplicate == "token"),
    ):
        if used:
            yield f"{flag} points to a duplicate's original, which --store bloom does not know. Use --store compact."
