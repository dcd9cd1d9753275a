"""The work of `firstseen pipe`: read, judge, write, and only then save the state."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import BinaryIO

from firstseen.batch.engine.changelog import FileChangelog
from firstseen.batch.engine.lookup import Lookup, Outcome, conflicts_among
from firstseen.batch.engine.packed import PackedState
from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.saved import SavedState
from firstseen.batch.engine.sieve import Sieve
from firstseen.batch.engine.state import RecentState, State
from firstseen.batch.engine.storage import Storage
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.best import with_best
from firstseen.batch.files.cuts import CutCheck
from firstseen.batch.files.deleted import Deleted, check_deleted
from firstseen.batch.files.notices import Notices
from firstseen.batch.files.outputs import Outputs
from firstseen.batch.files.positions import Positions
from firstseen.batch.files.reader import FileReader
from firstseen.batch.files.rereading import Rereader
from firstseen.batch.files.seen_lines import SeenLines
from firstseen.batch.files.source import Advance, no_advance
from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.migrations.saved_state import check_note, recognise_old_copies
from firstseen.model.counts import Counts
from firstseen.model.summary import Summary
from firstseen.settings import FOREVER, Settings

_log = logging.getLogger(__name__)
_CLOCK_SLACK_MS = 1000


@dataclass(frozen=True)
class Saving:
    """How a run uses the state of earlier ones."""

    storage: Storage
    deleted: str | None = None
    """A file for the keys that the state has and the input lacks, which are then forgotten."""
    confirmed: bool = False
    """Whether the user says that the input is whole, though it may look cut short."""
    dry_run: bool = False


class Pipe:
    """One run over the reader's files. `side_files` names a file for `duplicates`, `conflicts` or `dead_letters`."""

    def __init__(
        self, reader: FileReader, side_files: Mapping[str, str] | None = None, saving: Saving | None = None
    ) -> None:
        self._reader, self._settings, self._rule = reader, reader.settings, Rule.of(reader.settings)
        self._side_files, self._saving = side_files or {}, saving
        _refuse_conflicts(reader.settings, saving)
        self._counts = Counts()
        self._gone: list[bytes] = []
        self._positions = Positions([source.name for source in reader.sources])
        self._deleted: Deleted | None = None
        self._cuts: CutCheck | None = None
        self._rereader: Rereader | None = None
        self._waits_for_input = self._interrupted = self._saves_if_interrupted = False

    @property
    def summary(self) -> Summary:
        """A row with no readable time counts as keyless, and among the oddities as `untimed`."""
        return Summary.of(self._counts)

    @property
    def conflicts_file(self) -> str | None:
        """Where the run has set conflicts aside, if it has."""
        return self._outputs.conflicts_file if self._counts.oddities["conflict"] else None

    def report(self) -> dict[str, int]:
        """The summary as --json gives it. Here `kept` is all that passed, with or without a key."""
        summary, untimed = self.summary, self._counts.oddities["untimed"]
        return {
            "read": summary.read,
            "kept": summary.kept + summary.keyless + summary.excluded,
            "duplicates": summary.duplicate,
            "dead_letters": summary.dead_letter,
            "conflicts": summary.conflicts,
            "keyless": summary.keyless + summary.dead_letter - untimed,
            "excluded": summary.excluded,
            "untimed": untimed,
            "skipped": self._reader.skipped,
            "deleted": len(self._gone),
        }

    def interrupt(self) -> None:
        """For a signal handler. Raises KeyboardInterrupt, unless what a stream has written must first be remembered."""
        self._interrupted = True
        if self._waits_for_input or not self._saves_if_interrupted:
            raise KeyboardInterrupt

    def run(self, output: BinaryIO | str | Path, advance: Advance = no_advance) -> None:
        """Deduplicate into a file or a path. Raises BrokenPipeError if its reader leaves."""
        saving = self._saving
        reserved = filter(None, [saving.storage.path, saving.deleted]) if saving else ()
        with Outputs(self._reader, output, self._side_files, self._positions.describe, list(reserved)) as self._outputs:
            self._notices = Notices(self._reader, self._positions, self._side_files, self._outputs.keeps_conflicts)
            if saving:
                self._copy_and_save(saving, advance)
                return
            if self._only_drops_lines():
                self._drop_lines(advance)
            else:
                settings, reader = self._settings, self._reader
                if not (settings.copies_differ or settings.on_duplicate == "token") and reader.compare_bytes_first():
                    self._rereader = Rereader(reader.sources, reader.identity)
                self._copy(self._own_state(), advance)
            self._outputs.finish()

    def _copy_and_save(self, saving: Saving, advance: Advance) -> None:
        reader, storage = self._reader, saving.storage
        sliding = {"sliding": True} if self._settings.sliding else {}
        note = storage.note()
        check = partial(check_note, storage, reader.identity, sliding, may_ignore_more=True)
        reader.follow_saved_state(earlier := check(write=False))
        confirmed = saving.confirmed or saving.dry_run
        with ExitStack() as stack:
            state = stack.enter_context(closing(SavedState(storage, self._settings, reader.size)))
            self._note_ignored(state, note, earlier[-1] if earlier else reader.identity)
            self._cuts = cuts = CutCheck(state.last_run.get("ended"), confirmed=confirmed)
            if saving.deleted:
                deleted = Deleted(reader, state, saving.deleted, confirmed=confirmed)
                self._deleted = stack.enter_context(closing(deleted))
            needs_all_input = self._outputs.atomic or self._deleted or self._settings.keep != "first"
            self._saves_if_interrupted = reader.size is None and not needs_all_input
            with suppress(*[KeyboardInterrupt] * self._saves_if_interrupted):
                self._copy(state, advance)
            self._gone = self._deleted.write(cuts.doubt) if self._deleted else []
            self._outputs.finish()
            if self._deleted:
                self._deleted.publish()
            if not saving.dry_run:
                self._outputs.settle()
                check(write=True)
                state.last_run |= {} if cuts.ended is None else {"ended": cuts.ended}
                state.commit(self._gone)

    def _note_ignored(self, state: SavedState, note: bytes, identity: Identity) -> None:
        """Warn in the first run after --ignore has changed. `identity` has the key version that the note has."""
        ignored = identity.key_settings["ignore"]
        before = state.last_run.get("ignore", json.loads(note)["ignore"] if note else ignored)
        if changed := sorted({*ignored} ^ {*before}):
            _log.warning(
                "--ignore has changed. Rows that had %s when they were saved are written once more.", ", ".join(changed)
            )
            state.last_run["ignore"] = ignored

    def _own_state(self) -> State:
        settings = self._settings
        if settings.window != FOREVER and not settings.time:  # By the clock, no row is ever late.
            return RecentState(settings.window + _CLOCK_SLACK_MS, renew=False)
        if settings.window != FOREVER and self._reader.size is None:
            return RecentState(settings.window + settings.grace, renew=True)
        # Files end, so all can be remembered, and the result does not depend on how fast they are read.
        return PackedState(self._rule.slot_bytes)

    def _only_drops_lines(self) -> bool:
        settings = self._settings
        rule = (settings.format, settings.mode, settings.keep, settings.on_duplicate, settings.window)
        extras = (settings.key, settings.preset, settings.time, settings.fold_case, self._side_files)
        return rule == ("raw", "first", "first", "drop", FOREVER) and not any(extras)

    def _drop_lines(self, advance: Advance) -> None:
        seen = SeenLines()
        for block in self._reader.line_blocks(advance):
            data, read, kept = seen.keep_new(block)
            self._counts.verdicts.update(kept=kept, duplicate=read - kept)
            self._outputs.write_lines(data)

    def _copy(self, state: State, advance: Advance) -> None:
        settings, batches = self._settings, self._batches(state, advance)
        chooses = settings.keep != "first"
        changelog = FileChangelog(self._rule, has_saved_state=bool(self._saving))
        for batch, replaced in with_best(batches, self._positions, settings) if chooses else ((b, {}) for b in batches):
            rows = self._positions.claims(batch)
            outcome = self._judge(state, batch, rows, replaced) if self._saving or not chooses else Outcome()
            if batch.identities.changes:
                changelog.overrule(batch.records, batch.identities, rows, outcome)
            outcome.originals |= replaced
            # Copies may be expected to differ. That is no cause for a warning, but such rows are kept and counted.
            if settings.keep == "last" or (settings.copies_differ and settings.on_duplicate == "token"):
                outcome.conflicts = conflicts_among(outcome.originals, batch.identities)
            if self._cuts:
                self._cuts.check(batch, outcome)
            self._write(batch, rows, outcome)
            state.save(outcome.to_save)
        report = self.report()
        if report["keyless"] and report["keyless"] == report["read"] - report["excluded"]:
            raise self._reader.no_row_has_a_key()

    def _judge(self, state: State, batch: FileBatch, rows: list[bytes], replaced: dict[int, bytes]) -> Outcome:
        rule, found = self._rule, batch.identities
        keys = [None if index in replaced else key for index, key in enumerate(found.keys)] if replaced else found.keys
        if isinstance(state, SavedState):
            state.load(list(filter(None, keys)))
            state = state.in_memory
        if isinstance(state, PackedState):
            outcome, rest = Sieve(state, rule, lists_claims=bool(self._saving)).sift(keys, rows, found.readings)
        else:
            outcome, rest = Outcome(), list(compress(range(len(keys)), keys))
        if rest:
            lookup = Lookup(state, rule, batch.records, found, rows, self._reader.identity.unchanged, rest)
            judged = lookup.judge(rest)
            outcome.originals |= judged.originals
            outcome.conflicts = sorted(outcome.conflicts + judged.conflicts)
            outcome.to_save |= judged.to_save
        if outcome.conflicts and self._rereader:
            outcome.conflicts = self._rereader.true_conflicts(batch, outcome)
        return outcome

    def _batches(self, state: State, advance: Advance) -> Iterator[FileBatch]:
        settings, batches = self._settings, self._reader.batches(advance)
        time_matters = settings.window != FOREVER or settings.keep == "last" or settings.mode.compares_readings
        while batch := self._next(batches):
            found = batch.identities
            self._positions.add(batch)
            if self._rereader:
                self._rereader.add(batch, self._positions.base(batch))
            for old in batch.earlier:
                recognise_old_copies(found, old, state, settings, self._reader.identity.unchanged)
            if self._cuts and self._reader.table:
                self._cuts.look(batch, len(self._reader.table.columns))
            if self._deleted:
                self._deleted.meet(batch)
            # The clock says nothing of when a row in a file happened, and doubt never means drop.
            batch.untimed = [index for index in batch.untimed if time_matters and found.keys[index]]
            for index in batch.untimed:
                found.keys[index] = None
            yield batch
        self._reader.refuse_if_unranked()

    def _next(self, batches: Iterator[FileBatch]) -> FileBatch | None:
        self._waits_for_input = True
        try:
            return None if self._interrupted else next(batches, None)
        finally:
            self._waits_for_input = False

    def _write(self, batch: FileBatch, rows: list[bytes], outcome: Outcome) -> None:
        keys, untimed, rule = batch.identities.keys, set(batch.untimed), self._settings.on_missing_key
        keyless = [index for index in batch.identities.keyless(batch.records) if index not in untimed]
        if keyless and rule == "stop":
            raise FirstseenError(
                f"{self._notices.no_key(batch, keyless[0])} "
                "Mend it, or write such rows, copies and all, with --on-missing-key pass."
            )
        dead = keyless if rule == "dead-letter" else []
        originals = outcome.originals
        replaced, left_out = originals, set(dead)
        if self._settings.on_duplicate == "token":  # A token would expand to the original's content, not to their own.
            differing = set(outcome.conflicts)
            replaced = {index: original for index, original in originals.items() if index not in differing}
            left_out.update(differing if self._settings.on_conflict == "drop" else ())
        self._outputs.write(batch, self._positions.base(batch), replaced, left_out)
        if "duplicates" in self._side_files:
            set_aside = outcome.conflicts if "conflicts" in self._side_files else ()
            self._outputs.set_aside("duplicates", batch, sorted(originals.keys() - set_aside))
        self._outputs.set_aside("conflicts", batch, outcome.conflicts)
        self._outputs.set_aside("dead_letters", batch, dead)

        unjudged = len(keyless) + len(untimed)
        self._counts.verdicts.update(
            kept=len(keys) - len(originals) - unjudged - len(batch.identities.excluded),
            excluded=len(batch.identities.excluded),
            duplicate=len(originals),
            keyless=unjudged - len(dead),
            dead_letter=len(dead),
        )
        self._counts.oddities.update(batch.identities.oddities, conflict=len(outcome.conflicts), untimed=len(untimed))
        self._notices.about(batch, rows, outcome, keyless)


def _refuse_conflicts(settings: Settings, saving: Saving | None) -> None:
    if saving and settings.on_duplicate == "token":
        raise SettingsError("A token points to an earlier row of the same output, so it cannot go with saved state.")
    if saving and saving.deleted:
        check_deleted(settings, saving.deleted)
    if settings.keep == "first":
        return
    if saving and settings.mode.claims_keys:
        raise SettingsError(
            f"With state, --keep {settings.keep} cannot hold: an earlier run's row would win over a better one. "
            "Leave --keep out, or add --mode changes under a new --name or --state file, where all that was seen "
            "before passes again."
        )
    if not saving and settings.mode.compares_readings:
        raise SettingsError(
            f"--keep {settings.keep} leaves one row a key, which --mode changes could compare only with an earlier "
            "run's. Add --state FILE, or leave one of the two out."
        )
