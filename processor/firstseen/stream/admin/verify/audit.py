"""What the steps of one verification share: the tables, the report, and the limits of what can be known.

A log is one partition of one topic. Retention and compaction remove records from both sides, so two limits are kept. A
name that ends in `gone_until` is a timestamp up to which records may be missing. One that ends in `gone_to` is the id
of the last record whose counterpart on the other side may be missing.
"""

import math
import sqlite3
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firstseen.settings import FOREVER, Settings
from firstseen.stream.admin.eras import Era
from firstseen.stream.admin.verify.copying import LOG_SHIFT, Log
from firstseen.stream.admin.verify.history import History
from firstseen.stream.admin.verify.report import Finding, Kind, Report

DROPPED = "scope = 'decided' AND (outcome IS NULL OR outcome = 'stand-in')"


@dataclass
class Audit:
    settings: Settings
    history: History
    logs: list[Log]
    tables: sqlite3.Connection
    report: Report
    era: Era

    def __post_init__(self) -> None:
        self.inputs = {number: log for number, log in enumerate(self.logs) if log.role == "input"}
        self.outputs = {number: log for number, log in enumerate(self.logs) if log.role != "input"}
        self.feeders = {
            number: [source for source, log in self.inputs.items() if self._feeds(log, sink)]
            for number, sink in self.outputs.items()
        }
        """For each output log, the input logs whose records may go there."""
        present = {(log.topic.name, log.topic.id) for log in self.inputs.values()}
        gone = [at for topic, at in self.history.last_read_ms.items() if topic not in present]
        self._deleted_inputs_until = max(gone, default=-math.inf) + self.settings.grace
        self.input_gone_until = max([self._deleted_inputs_until, *(log.gone_until for log in self.inputs.values())])
        read = {log.topic.name for log in self.outputs.values()}
        deleted = [used.left.at for name, used in self.history.outputs.items() if used.left and name not in read]
        self._deleted_outputs_until = max(deleted, default=-math.inf) + self.settings.grace
        self.output_gone_until = max([self._deleted_outputs_until, *(log.gone_until for log in self.outputs.values())])
        self.outcomes_gone_to = self._find_outcomes_gone_to()
        """For each input log, the id up to which a record's outcome may have been removed from the outputs."""
        self.inputs_gone_to = self._find_inputs_gone_to()
        """For each output log, the id up to which a record's input may have been removed from the inputs."""
        self._forgotten_read = False

    def rows(self, query: str, *parameters: object) -> sqlite3.Cursor:
        return self.tables.execute(query, parameters)

    def one(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        row = self.tables.execute(query, parameters).fetchone()
        return row and row[0]

    def _feeds(self, source: Log, sink: Log) -> bool:
        if sink.role == "output" and source.topic.name not in self.history.outputs[sink.topic.name].inputs:
            return False
        return source.topic.partitions != sink.topic.partitions or source.partition == sink.partition

    def first_matches(self) -> dict[tuple[int, int], int]:
        """For an input log and an output log, the id of the first input record known to have gone that way."""
        query = f"SELECT input_id >> {LOG_SHIFT}, log, min(input_id) FROM outputs WHERE sure GROUP BY 1, 2"
        return {(source, sink): first for source, sink, first in self.rows(query)}

    def _find_outcomes_gone_to(self) -> dict[int, int]:
        limits_ms = dict.fromkeys(self.inputs, self._deleted_outputs_until)
        for sink, sources in self.feeders.items():
            limits_ms.update({source: max(limits_ms[source], self.logs[sink].gone_until) for source in sources})
        return self._last_ids("inputs", limits_ms)

    def allow_for_merged_inputs(self) -> None:
        """Where inputs merge, an output is not in the order of time: one input's backlog may lie before another's."""
        merging = [sink for sink, log in self.outputs.items() if log.role == "output" and len(self.feeders[sink]) > 1]
        if cut := [sink for sink in merging if self.logs[sink].gone_until > -math.inf]:
            firsts = self.first_matches()
            for sink in cut:
                for source in self.feeders[sink]:
                    self.outcomes_gone_to[source] = max(
                        self.outcomes_gone_to[source], firsts.get((source, sink), 2**62)
                    )
            self.output_gone_until = math.inf

    def _find_inputs_gone_to(self) -> dict[int, int]:
        limits_ms = {}
        for number, log in self.outputs.items():
            gone_until = max(
                [self._deleted_inputs_until, *(self.logs[source].gone_until for source in self.feeders[number])]
            )
            limits_ms[number] = math.inf if log.limits.log_append_time and gone_until > -math.inf else gone_until
        return self._last_ids("outputs", limits_ms)

    def _last_ids(self, table: str, limits_ms: dict[int, float]) -> dict[int, int]:
        self.tables.create_function("gone_until", 1, limits_ms.__getitem__)
        found = dict.fromkeys(limits_ms, 0)
        if any(gone_until > -math.inf for gone_until in limits_ms.values()):
            found.update(self.rows(f"SELECT log, max(id) FROM {table} WHERE timestamp <= gone_until(log) GROUP BY log"))
        return found

    def place(self, table: str, row: int | None) -> str | None:
        for number, offset in self.rows(f"SELECT log, offset FROM {table} WHERE id = ?", row):
            return f"{self.logs[number].topic.name}:{self.logs[number].partition}:{offset}"
        return None

    def find(self, kind: Kind, source: int | None, sink: int | None, detail: str) -> None:
        """Report the input record and the output record with these ids, unless another era answers for them."""
        if self.is_of_era(source):
            self.report.add(Finding(kind, self.place("inputs", source), self.place("outputs", sink), detail))

    def is_of_era(self, source: int | None) -> bool:
        """The present era answers for what `recover` published, and for output records that have no input record."""
        is_present = self.era.ends is None
        if source is None or len(self.history.eras) == 1:
            return is_present
        number, offset, timestamp = self.rows(
            "SELECT log, offset, timestamp FROM inputs WHERE id = ?", source
        ).fetchone()
        topic, partition = self.logs[number].topic, self.logs[number].partition
        if (topic.name, partition, offset, timestamp) in self.history.recovered:
            return is_present
        return self.era.holds((topic.id, partition), offset)

    def doubt(self, reason: str) -> None:
        self.report.unjudged[reason] += 1

    def is_indistinct(self, key: bytes | None) -> bool:
        return bool(self.one("SELECT 1 FROM indistinct WHERE key = ?", key))

    def excuse(self, key: bytes, apart_ms: int) -> str:
        """Why a second record of this key, which arrived so long after the first, may be no repeat."""
        if apart_ms >= self.history.narrowest_ms and not self.history.young:
            return "late"
        if not self._forgotten_read:
            self._forgotten_read = True
            self.rows("CREATE TABLE forgotten (key PRIMARY KEY) WITHOUT ROWID")
            self.tables.executemany("INSERT OR IGNORE INTO forgotten VALUES (?)", zip(self.history.forgotten()))
        if self.one("SELECT 1 FROM forgotten WHERE key = ?", key):
            return "forgotten"
        return "indistinct" if self.is_indistinct(key) else ""

    def check_dropped(self, row: int, log: int, outcome: str | None) -> None:
        """Look at a true duplicate. With tags or tokens, even that must show in the output."""
        if outcome is None and row > max(self._first_stand_ins.get(log, math.inf), self.outcomes_gone_to[log]):
            twin = "SELECT spread FROM inputs JOIN contents USING (envelope, body) WHERE id = ?"
            if self.output_gone_until > -math.inf and self.one(twin, row):
                self.doubt("indistinct")  # what is left in the output may have been taken for its twin's
            else:
                self.find("lost", row, None, f"a duplicate, but its {self.settings.on_duplicate} is not in the output")

    @cached_property
    def _first_stand_ins(self) -> dict[int, float]:
        """Earlier duplicates may date from a time when the pipeline dropped them."""
        if self.settings.on_duplicate == "drop":
            return {}
        return dict(self.rows("SELECT log, min(id) FROM inputs WHERE outcome = 'stand-in' GROUP BY log"))

    def conclude(self) -> None:
        """Report the missing records that no rule could have dropped, and fill in the totals."""
        passing = "key IS NULL" if self.settings.mode.claims_keys else "reading IS NULL"
        for row, log in self.rows(f"SELECT id, log FROM inputs WHERE {passing} AND {DROPPED}"):
            if row <= self.outcomes_gone_to[log]:
                self.doubt("output_removed")
            else:
                self.find("lost", row, None, "a tombstone or a record with no key, which always passes")
        report = self.report
        scopes = dict(self.rows("SELECT scope, count(*) FROM inputs GROUP BY scope"))
        report.input_records = scopes.get("decided", 0)
        report.output_records = self.one("SELECT count(*) FROM outputs WHERE form != 'dead-letter'")
        report.unjudged += Counter({scope: scopes.get(scope, 0) for scope in ("unread", "skipped")})
        if self.history.narrowest_ms != FOREVER and not self.history.young:
            create_time_topics = {log.topic.name for log in self.inputs.values() if not log.limits.log_append_time}
            report.timestamps_stood_in = sorted(create_time_topics)
        for name in sorted(
            {log.topic.name for log in self.logs if log.role == "output" and log.limits.log_append_time}
        ):
            report.notes.append(f"Kafka replaces the timestamps in {name}, so they were not compared.")
