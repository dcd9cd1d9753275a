"""What `verify` found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["lost", "repeated", "altered"]
KINDS: tuple[Kind, ...] = ("lost", "repeated", "altered")

DOUBTS = {
    "unread": "input records that the pipeline has not committed yet",
    "skipped": "input records that the group's offset was moved past",
    "output_removed": "input records that retention or compaction may have removed from the output",
    "input_removed": "output records whose input record is gone, as after retention or compaction",
    "original_removed": "dropped records whose original may have been removed from the topics",
    "original_unread": "dropped records whose original may be an uncommitted or skipped record",
    "conflict_removed": "conflicts that retention may have removed from where they were set aside",
    "barrier_removed": "copies on a changelog that may have come out again for a record that is gone or out of reach",
    "late": "copies that seem to have reached Kafka a window or more after their original",
    "order_unknown": "copies under --sliding whose chain came through several partitions in no certain order",
    "forgotten": "copies of a key that was forgotten or purged",
    "replay_unfinished": "Kafka keys whose input ends in a copy of an older record than their output, as in mid-replay",
    "indistinct": "records that cannot be told from their identical copies",
}


@dataclass(frozen=True)
class Finding:
    kind: Kind
    input: str | None
    """TOPIC:PARTITION:OFFSET, where there is such a record."""

    output: str | None
    detail: str


@dataclass
class Report:
    pipeline: str
    listed: int
    input_records: int = 0
    """Those that the pipeline has decided, and that Kafka still holds."""

    output_records: int = 0
    conflicts: int = 0
    """Input records with a published record's key but other content, and that are where the settings put them."""

    counts: Counter[Kind] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    unjudged: Counter[str] = field(default_factory=Counter)
    """By the names in `DOUBTS`."""

    timestamps_stood_in: list[str] = field(default_factory=list)
    """The inputs whose timestamps are their producers', and were taken for arrival times."""

    notes: list[str] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        self.counts[finding.kind] += 1
        if self.counts[finding.kind] <= self.listed:
            self.findings.append(finding)
