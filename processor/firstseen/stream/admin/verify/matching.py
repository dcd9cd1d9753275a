"""Finding the input record behind each output record, and reporting those that were altered on the way.

A kept record does not say where it came from, so it is known by its content. Identical input records are twins.
"""

from firstseen.stream.admin.verify.audit import Audit
from firstseen.stream.admin.verify.copying import LOG_SHIFT

_CANDIDATES = "scope IN ('decided', 'unread') AND outcome IS NULL"


def match(audit: Audit) -> None:
    _match_recovered(audit)
    _match_named(audit)
    _match_unique(audit)
    audit.allow_for_merged_inputs()
    if audit.one("SELECT 1 FROM twins"):
        _match_twins(audit)
    if _settle(audit, "kept", "kept") < audit.one("SELECT count(input_id) FROM outputs WHERE form = 'kept'"):
        _unmatch_second_copies(audit)
    _match_tokens(audit)
    _settle(audit, "token", "stand-in")
    _report_unmatched(audit)
    _report_disorder(audit)


def _settle(audit: Audit, form: str, outcome: str) -> int:
    """Give this outcome to the input records of the outputs of this form, and return their number."""
    query = "UPDATE inputs SET outcome = ? WHERE id IN (SELECT input_id FROM outputs WHERE form = ?)"
    return audit.rows(query, outcome, form).rowcount


def _named(audit: Audit, *forms: str) -> str:
    """The tail of a query that joins outputs of these forms, `o`, to the input records that they name, `i`."""
    audit.rows("CREATE TABLE IF NOT EXISTS logs (topic, partition, log, PRIMARY KEY (topic, partition))")
    places = [(log.topic.name, log.partition, number) for number, log in audit.inputs.items()]
    audit.tables.executemany("INSERT OR IGNORE INTO logs VALUES (?, ?, ?)", places)
    chosen = f"form IN ({', '.join(map(repr, forms))})"
    if audit.one(f"SELECT 1 FROM outputs WHERE {chosen}"):
        audit.rows("CREATE INDEX IF NOT EXISTS input_places ON inputs (log, offset)")
    return f"""outputs o LEFT JOIN logs ON topic = named_topic AND partition = named_partition
        LEFT JOIN inputs i ON i.log = logs.log AND i.offset = named_offset WHERE {chosen}"""


def _match_recovered(audit: Audit) -> None:
    """These came out long after their neighbours, so they take no part in judging the order."""
    if not audit.history.recovered:
        return
    audit.rows("CREATE INDEX IF NOT EXISTS input_places ON inputs (log, offset)")
    audit.rows("CREATE INDEX unmatched ON outputs (envelope, body) WHERE form = 'kept' AND input_id IS NULL")
    logs = {(log.topic.name, log.partition): number for number, log in audit.inputs.items()}
    query = """SELECT i.id, o.id, i.key FROM inputs i JOIN outputs o USING (envelope, body)
        WHERE (i.log, i.offset, i.timestamp) = (?, ?, ?) AND form = 'kept' AND input_id IS NULL
        ORDER BY o.id DESC LIMIT 1"""
    for topic, partition, offset, timestamp in audit.history.recovered:
        for source, sink, key in audit.rows(query, logs.get((topic, partition)), offset, timestamp).fetchall():
            audit.rows("UPDATE outputs SET input_id = ? WHERE id = ?", source, sink)
            audit.rows("UPDATE inputs SET outcome = 'kept' WHERE id = ?", source)
            if key and audit.settings.mode.compares_readings:  # its entity's states did not follow the input's order
                audit.rows("INSERT OR IGNORE INTO indistinct VALUES (?)", key)
    audit.rows("DROP INDEX unmatched")


def _match_named(audit: Audit) -> None:
    """Tagged duplicates and dead letters name their own place in the input. A recreated topic may have another record
    with the same value there. A dead letter has an envelope of its own, so only its timestamp tells the two apart."""
    query = """SELECT o.id, o.log, form, i.id, o.body = i.body,
        iif(form = 'tag', o.envelope = i.envelope, coalesce(named_timestamp = i.timestamp, 1)) FROM """
    for sink, log, form, source, same_body, same_envelope in audit.rows(query + _named(audit, "tag", "dead-letter")):
        if form == "dead-letter":
            if same_body and same_envelope:
                audit.rows("UPDATE inputs SET outcome = 'dead-letter' WHERE id = ? AND outcome IS NULL", source)
        elif not (same_body and same_envelope) and sink <= audit.inputs_gone_to[log]:
            audit.doubt("input_removed")
        elif source is None:
            audit.find("altered", None, sink, "tagged as a record that is not in the input")
        elif audit.rows("UPDATE inputs SET outcome = 'stand-in' WHERE id = ? AND outcome IS NULL", source).rowcount:
            audit.rows("UPDATE outputs SET input_id = ?, sure = 1 WHERE id = ?", source, sink)
            if not (same_body and same_envelope):
                audit.find("altered", source, sink, _difference(audit, source, sink))
        else:
            audit.find("repeated", source, sink, "one input record was published twice")


def _match_unique(audit: Audit) -> None:
    audit.tables.executescript(f"""
        CREATE TABLE contents (envelope, body, first, copies, spread, PRIMARY KEY (envelope, body)) WITHOUT ROWID;
        INSERT INTO contents SELECT envelope, body, min(id), count(*), min(log) < max(log)
            FROM inputs WHERE {_CANDIDATES} GROUP BY 1, 2;
        CREATE TABLE twins (envelope, body, log, id, scope, PRIMARY KEY (envelope, body, log, id)) WITHOUT ROWID;
        INSERT INTO twins SELECT envelope, body, log, id, scope FROM inputs
            WHERE (envelope, body) IN (SELECT envelope, body FROM contents WHERE copies > 1) AND {_CANDIDATES}
            ORDER BY 1, 2;
        UPDATE outputs SET (input_id, sure) = (
            SELECT iif(copies = 1, first, NULL), copies = 1 FROM contents c
            WHERE c.envelope = outputs.envelope AND c.body = outputs.body
        ) WHERE form = 'kept' AND input_id IS NULL;
    """)


def _match_twins(audit: Audit) -> None:
    """Walk the outputs in order. A twin's input is the first free one past the previous record's from that log."""
    # A topic that has grown since may have been routed otherwise than its partition count now says.
    routed = all(source in audit.feeders[sink] for source, sink in audit.first_matches())
    previous: dict[tuple[int, int], int] = {}
    query = f"""SELECT id, log, envelope, body, input_id >> {LOG_SHIFT}, input_id FROM outputs
        WHERE form = 'kept' AND sure IS NOT NULL ORDER BY id"""
    for sink, log, envelope, body, source_log, source in audit.rows(query):
        guessed = False
        if source is None:
            logs = _logs_with(audit, envelope, body)
            if not logs:
                continue
            logs = [at for at in logs if routed and at in audit.feeders[log]] or logs
            _, source, source_log = min(
                _next_twin(audit, envelope, body, at, previous.get((at, log), 0)) for at in logs
            )
            twin = (envelope, body, source_log, source)
            audit.rows("DELETE FROM twins WHERE (envelope, body, log, id) = (?, ?, ?, ?)", *twin)
            only_source = routed and audit.feeders[log] == [source_log]
            guessed = not only_source and audit.one(
                "SELECT spread FROM contents WHERE (envelope, body) = (?, ?)", *twin[:2]
            )
            append_time = audit.logs[log].limits.log_append_time
            audit.rows(
                "UPDATE outputs SET input_id = ?, sure = ? WHERE id = ?", source, only_source and not append_time, sink
            )
            if append_time or (guessed and audit.settings.mode.compares_readings):
                audit.rows("INSERT OR IGNORE INTO indistinct SELECT key FROM inputs WHERE id = ?", source)
        if sink > audit.inputs_gone_to[log] and not guessed:
            previous[source_log, log] = source


def _unmatch_second_copies(audit: Audit) -> None:
    """An input record accounts for only the first output record that is like it."""
    audit.tables.executescript("""
        CREATE INDEX by_input ON outputs (input_id);
        UPDATE outputs SET input_id = NULL, sure = NULL
            WHERE form = 'kept' AND id > (SELECT min(id) FROM outputs other WHERE other.input_id = outputs.input_id);
    """)


def _logs_with(audit: Audit, envelope: int, body: int) -> list[int]:
    query = "SELECT log FROM twins WHERE envelope = ? AND body = ? AND log > ? ORDER BY log LIMIT 1"
    found = [-1]
    while (log := audit.one(query, envelope, body, found[-1])) is not None:
        found.append(log)
    return found[1:]


def _next_twin(audit: Audit, envelope: int, body: int, log: int, after: int) -> tuple[str, int, int]:
    """Its scope, id and log. A decided twin sorts before an unread one."""
    query = (
        "SELECT scope, id, log FROM twins WHERE envelope = ? AND body = ? AND log = ? AND id > ? ORDER BY id LIMIT 1"
    )
    found: tuple[str, int, int] = audit.rows(query, envelope, body, log, after).fetchone()
    return found or audit.rows(query, envelope, body, log, 0).fetchone()


def _match_tokens(audit: Audit) -> None:
    """A token has its duplicate's envelope, and names an original with its duplicate's key."""
    if not audit.one("SELECT 1 FROM outputs WHERE form = 'token'"):
        return
    audit.tables.executescript(f"""
        CREATE TABLE spare (envelope, key, scope, id, PRIMARY KEY (envelope, key, scope, id)) WITHOUT ROWID;
        INSERT INTO spare SELECT envelope, key, scope, id FROM inputs WHERE {_CANDIDATES} AND key IS NOT NULL;
    """)
    may_be_gone = audit.input_gone_until > float("-inf")
    query = f"SELECT o.id, o.log, o.envelope, i.key FROM {_named(audit, 'token')} ORDER BY i.key IS NULL, o.id"
    for sink, log, envelope, key in audit.rows(query):
        choice = "SELECT key, scope, id FROM spare WHERE envelope = ?"
        spare = audit.rows(f"{choice} AND key = ? ORDER BY scope, id LIMIT 1", envelope, key).fetchall()
        if not spare and may_be_gone:  # its original is gone, and a recreated topic may have another in that place
            spare = audit.rows(f"{choice} ORDER BY scope LIMIT 1", envelope).fetchall()
        if spare:
            audit.rows("DELETE FROM spare WHERE (envelope, key, scope, id) = (?, ?, ?, ?)", envelope, *spare[0])
            audit.rows("UPDATE outputs SET input_id = ? WHERE id = ?", spare[0][2], sink)
        elif sink <= audit.inputs_gone_to[log]:
            audit.doubt("input_removed")
        else:
            audit.find("altered", None, sink, "a token, but no duplicate of the record that it points to fits it")


def _report_unmatched(audit: Audit) -> None:
    query = """SELECT id, log, first FROM outputs LEFT JOIN contents USING (envelope, body)
        WHERE form = 'kept' AND input_id IS NULL ORDER BY id"""
    for sink, log, twin in audit.rows(query):
        if sink <= audit.inputs_gone_to[log]:
            audit.doubt("input_removed")
        elif twin is not None:
            audit.rows("UPDATE outputs SET form = 'extra' WHERE id = ?", sink)
            audit.find("repeated", twin, sink, "one input record was published twice")
        elif (source := _likely_input(audit, sink)) is not None:
            audit.rows("UPDATE inputs SET outcome = 'kept' WHERE id = ?", source)
            audit.rows("UPDATE outputs SET input_id = ? WHERE id = ?", source, sink)
            audit.find("altered", source, sink, _difference(audit, source, sink))
        else:
            audit.find("altered", None, sink, "no input record is like it")


def _likely_input(audit: Audit, sink: int) -> int | None:
    """An input record that nothing else accounts for, and that has the most in common with this one."""
    for columns in (("key", "envelope"), ("key", "body"), ("key",), ("body",), ("envelope",)):
        name, same = "_".join(columns), " AND ".join(f"i.{column} = o.{column}" for column in columns)
        audit.rows(f"CREATE INDEX IF NOT EXISTS free_{name} ON inputs ({', '.join(columns)}) WHERE {_CANDIDATES}")
        query = f"SELECT i.id FROM outputs o JOIN inputs i ON {same} WHERE o.id = ? AND {_CANDIDATES} LIMIT 1"
        if (source := audit.one(query, sink)) is not None:
            return int(source)
    return None


def _difference(audit: Audit, source: int, sink: int) -> str:
    query = """SELECT i.body != o.body, i.envelope != o.envelope, i.timestamp != o.timestamp FROM inputs i, outputs o
        WHERE i.id = ? AND o.id = ?"""
    body, envelope, timestamp = audit.rows(query, source, sink).fetchone()
    parts = ["value"] * body + ["timestamp" if timestamp else "Kafka key or headers"] * envelope
    return f"differs in its {' and '.join(parts) or 'topic'}"


def _report_disorder(audit: Audit) -> None:
    for log, gone_to in audit.inputs_gone_to.items():
        previous: dict[int, int] = {}
        first, end = max(gone_to, log << LOG_SHIFT), (log + 1) << LOG_SHIFT
        for sink, source in audit.rows("SELECT id, input_id FROM outputs WHERE sure AND id > ? AND id < ?", first, end):
            if source < (later := previous.get(source >> LOG_SHIFT, 0)):
                audit.find("altered", source, sink, f"out of order: published after {audit.place('inputs', later)}")
            previous[source >> LOG_SHIFT] = source
