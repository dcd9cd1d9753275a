"""Finding the input record behind each output record, and reporting those that were altered on the way.

A kept record does not say where it came from, so it is known by its content. Identical input records are twins.
"""

from firstseen.tools.verify.trial import Trial

_CANDIDATES = "scope IN ('decided', 'unread') AND fate IS NULL"


def match(trial: Trial) -> None:
    _match_named(trial)
    _match_unique(trial)
    trial.lengthen_input_shadows()
    _match_twins(trial)
    _settle(trial, "kept", "kept")
    _match_tokens(trial)
    _settle(trial, "token", "stand-in")
    _report_strays(trial)
    _report_disorder(trial)


def _settle(trial: Trial, form: str, fate: str) -> None:
    trial.rows("UPDATE inputs SET fate = ? WHERE id IN (SELECT origin FROM outputs WHERE form = ?)", fate, form)


def _named(trial: Trial, *forms: str) -> str:
    """The tail of a query that joins outputs of these forms, `o`, to the input records that they name, `i`."""
    trial.rows("CREATE TABLE IF NOT EXISTS logs (topic, partition, log, PRIMARY KEY (topic, partition))")
    places = [(log.topic.name, log.partition, number) for number, log in trial.inputs.items()]
    trial.tables.executemany("INSERT OR IGNORE INTO logs VALUES (?, ?, ?)", places)
    chosen = f"form IN ({', '.join(map(repr, forms))})"
    if trial.one(f"SELECT 1 FROM outputs WHERE {chosen}"):
        trial.rows("CREATE INDEX IF NOT EXISTS input_places ON inputs (log, offset)")
    return f"""outputs o LEFT JOIN logs ON topic = named_topic AND partition = named_partition
        LEFT JOIN inputs i ON i.log = logs.log AND i.offset = named_offset WHERE {chosen}"""


def _match_named(trial: Trial) -> None:
    """Tagged duplicates and dead letters name their own place in the input."""
    query = "SELECT o.id, o.log, form, i.id, o.body = i.body, o.envelope = i.envelope FROM "
    for sink, log, form, source, same_body, same_envelope in trial.rows(query + _named(trial, "tag", "dead-letter")):
        if form == "dead-letter":
            if same_body:
                trial.rows("UPDATE inputs SET fate = 'dead-letter' WHERE id = ?", source)
        elif not (same_body and same_envelope) and sink <= trial.output_shadows[log]:
            trial.doubt("input_removed")
        elif source is None:
            trial.find("altered", None, sink, "tagged as a record that is not in the input")
        elif trial.rows("UPDATE inputs SET fate = 'stand-in' WHERE id = ? AND fate IS NULL", source).rowcount:
            trial.rows("UPDATE outputs SET origin = ?, sure = 1 WHERE id = ?", source, sink)
            if not (same_body and same_envelope):
                trial.find("altered", source, sink, _difference(trial, source, sink))
        else:
            trial.find("repeated", source, sink, "one input record was published twice")


def _match_unique(trial: Trial) -> None:
    trial.tables.executescript(f"""
        CREATE TABLE contents (envelope, body, first, copies, spread, PRIMARY KEY (envelope, body)) WITHOUT ROWID;
        INSERT INTO contents SELECT envelope, body, min(id), count(*), min(log) < max(log)
            FROM inputs WHERE {_CANDIDATES} GROUP BY 1, 2;
        CREATE TABLE twins (envelope, body, log, id, scope, PRIMARY KEY (envelope, body, log, id)) WITHOUT ROWID;
        INSERT INTO twins SELECT envelope, body, log, id, scope FROM inputs JOIN contents USING (envelope, body)
            WHERE copies > 1 AND {_CANDIDATES};
        UPDATE outputs SET (origin, sure) = (
            SELECT iif(copies = 1, first, NULL), copies = 1 FROM contents c
            WHERE c.envelope = outputs.envelope AND c.body = outputs.body
        ) WHERE form = 'kept';
    """)


def _match_twins(trial: Trial) -> None:
    """Walk the outputs in order. A twin's origin is the first free one past the previous record's from that log."""
    # A topic that has grown since may have been routed otherwise than its partition count now says.
    routed = all(source in trial.feeders[sink] for source, sink in trial.first_matches())
    previous: dict[tuple[int, int], int] = {}
    query = """SELECT o.id, o.log, o.envelope, o.body, i.log, origin FROM outputs o LEFT JOIN inputs i ON i.id = origin
        WHERE form = 'kept' AND sure IS NOT NULL ORDER BY o.id"""
    for sink, log, envelope, body, source_log, source in trial.rows(query):
        guessed = False
        if source is None:
            logs = _logs_with(trial, envelope, body)
            if not logs:
                continue
            logs = [at for at in logs if routed and at in trial.feeders[log]] or logs
            _, source, source_log = min(
                _next_twin(trial, envelope, body, at, previous.get((at, log), 0)) for at in logs
            )
            twin = (envelope, body, source_log, source)
            trial.rows("DELETE FROM twins WHERE (envelope, body, log, id) = (?, ?, ?, ?)", *twin)
            only_source = routed and trial.feeders[log] == [source_log]
            guessed = not only_source and trial.one(
                "SELECT spread FROM contents WHERE (envelope, body) = (?, ?)", *twin[:2]
            )
            restamped = trial.logs[log].limits.stamps_arrival
            trial.rows(
                "UPDATE outputs SET origin = ?, sure = ? WHERE id = ?", source, only_source and not restamped, sink
            )
            if restamped or (guessed and trial.settings.mode == "changes"):
                trial.rows("INSERT OR IGNORE INTO indistinct SELECT key FROM inputs WHERE id = ?", source)
        if sink > trial.output_shadows[log] and not guessed:
            previous[source_log, log] = source
    trial.tables.executescript("""
        CREATE INDEX origins ON outputs (origin);
        UPDATE outputs SET origin = NULL, sure = NULL
            WHERE form = 'kept' AND id > (SELECT min(id) FROM outputs earlier WHERE earlier.origin = outputs.origin);
    """)


def _logs_with(trial: Trial, envelope: int, body: int) -> list[int]:
    query = "SELECT log FROM twins WHERE envelope = ? AND body = ? AND log > ? ORDER BY log LIMIT 1"
    found = [-1]
    while (log := trial.one(query, envelope, body, found[-1])) is not None:
        found.append(log)
    return found[1:]


def _next_twin(trial: Trial, envelope: int, body: int, log: int, after: int) -> tuple[str, int, int]:
    """Its scope, id and log. A decided twin sorts before an unread one."""
    query = (
        "SELECT scope, id, log FROM twins WHERE envelope = ? AND body = ? AND log = ? AND id > ? ORDER BY id LIMIT 1"
    )
    found: tuple[str, int, int] = trial.rows(query, envelope, body, log, after).fetchone()
    return found or trial.rows(query, envelope, body, log, 0).fetchone()


def _match_tokens(trial: Trial) -> None:
    """A token has its duplicate's envelope, and names an original with its duplicate's key."""
    if not trial.one("SELECT 1 FROM outputs WHERE form = 'token'"):
        return
    trial.tables.executescript(f"""
        CREATE TABLE spare (envelope, key, scope, id, PRIMARY KEY (envelope, key, scope, id)) WITHOUT ROWID;
        INSERT INTO spare SELECT envelope, key, scope, id FROM inputs WHERE {_CANDIDATES} AND key IS NOT NULL;
    """)
    may_be_gone = trial.input_edge > float("-inf")
    query = f"SELECT o.id, o.log, o.envelope, i.key FROM {_named(trial, 'token')} ORDER BY i.key IS NULL, o.id"
    for sink, log, envelope, key in trial.rows(query):
        choice = "SELECT key, scope, id FROM spare WHERE envelope = ?"
        spare = trial.rows(f"{choice} AND key = ? ORDER BY scope, id LIMIT 1", envelope, key).fetchall()
        if key is None and may_be_gone:
            spare = trial.rows(f"{choice} ORDER BY scope LIMIT 1", envelope).fetchall()
        if spare:
            trial.rows("DELETE FROM spare WHERE (envelope, key, scope, id) = (?, ?, ?, ?)", envelope, *spare[0])
            trial.rows("UPDATE outputs SET origin = ? WHERE id = ?", spare[0][2], sink)
        elif sink <= trial.output_shadows[log]:
            trial.doubt("input_removed")
        else:
            trial.find("altered", None, sink, "a token, but no duplicate of the record that it points to fits it")


def _report_strays(trial: Trial) -> None:
    query = """SELECT id, log, first FROM outputs LEFT JOIN contents USING (envelope, body)
        WHERE form = 'kept' AND origin IS NULL ORDER BY id"""
    for sink, log, twin in trial.rows(query):
        if sink <= trial.output_shadows[log]:
            trial.doubt("input_removed")
        elif twin is not None:
            trial.rows("UPDATE outputs SET form = 'extra' WHERE id = ?", sink)
            trial.find("repeated", twin, sink, "one input record was published twice")
        elif (source := _likely_origin(trial, sink)) is not None:
            trial.rows("UPDATE inputs SET fate = 'kept' WHERE id = ?", source)
            trial.rows("UPDATE outputs SET origin = ? WHERE id = ?", source, sink)
            trial.find("altered", source, sink, _difference(trial, source, sink))
        else:
            trial.find("altered", None, sink, "no input record is like it")


def _likely_origin(trial: Trial, sink: int) -> int | None:
    """An input record that nothing else accounts for, and that has the most in common with this one."""
    for columns in (("key", "envelope"), ("key", "body"), ("key",), ("body",), ("envelope",)):
        name, same = "_".join(columns), " AND ".join(f"i.{column} = o.{column}" for column in columns)
        trial.rows(f"CREATE INDEX IF NOT EXISTS free_{name} ON inputs ({', '.join(columns)}) WHERE {_CANDIDATES}")
        query = f"SELECT i.id FROM outputs o JOIN inputs i ON {same} WHERE o.id = ? AND {_CANDIDATES} LIMIT 1"
        if (source := trial.one(query, sink)) is not None:
            return int(source)
    return None


def _difference(trial: Trial, source: int, sink: int) -> str:
    query = """SELECT i.body != o.body, i.envelope != o.envelope, i.stamp != o.stamp FROM inputs i, outputs o
        WHERE i.id = ? AND o.id = ?"""
    body, envelope, stamp = trial.rows(query, source, sink).fetchone()
    parts = ["value"] * body + ["timestamp" if stamp else "Kafka key or headers"] * envelope
    return f"differs in its {' and '.join(parts) or 'topic'}"


def _report_disorder(trial: Trial) -> None:
    previous: dict[tuple[int, int], int] = {}
    query = "SELECT o.id, o.log, i.log, origin FROM outputs o JOIN inputs i ON i.id = origin WHERE sure ORDER BY o.id"
    for sink, log, source_log, source in trial.rows(query):
        if sink > trial.output_shadows[log]:
            if source < (later := previous.get((source_log, log), 0)):
                trial.find("altered", source, sink, f"out of order: published after {trial.place('inputs', later)}")
            previous[source_log, log] = source
