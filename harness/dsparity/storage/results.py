"""Full records, kept beside asv's results: RESULTS/MACHINE/COMMIT-SERIES.records/FAMILY.VARIANT.record.

Each file is one record as JSON. They do not end in `.json`, because asv takes every such file for its own.
"""

from collections.abc import Iterator
from pathlib import Path

from dsparity.schemas.base import Data
from dsparity.schemas.errors import UsageError
from dsparity.schemas.evidence import RULE
from dsparity.schemas.record import FORMAT, Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.storage import migrations
from dsparity.storage.files import file_name, read_json, write_whole
from dsparity.storage.series import Series
from dsparity.verdicts.derivation import derived


class RecordFolder(Data):
    """The records of one commit in one series."""

    folder: Path

    @classmethod
    def of(cls, results: Path, series: Series, commit: str) -> "RecordFolder":
        return cls(folder=results.absolute() / series.machine / f"{commit[:8]}-{series.name}.records")

    def path(self, scenario_id: str) -> Path:
        return self.folder / file_name(scenario_id, ".record")

    def stamp(self, scenario_id: str) -> str:
        """Changes whenever the record does, even if a copy keeps its date."""
        try:
            facts = self.path(scenario_id).stat()
        except FileNotFoundError:
            return self.folder.name
        return f"{facts.st_ino} {facts.st_ctime_ns} {facts.st_size}"

    def put(self, record: Record) -> None:
        write_whole(self.path(record.id), record.model_dump_json() + "\n")

    def keep(self, record: Record) -> Record:
        """Store it, unless it is an error that would replace a proven failure. Returns the one that is stored."""
        held = self.get(record.id) if record.status == "error" else None
        if held and held.status == "fail" and held.fingerprint == record.fingerprint:
            record = held
        self.put(record)
        return record

    def get(self, scenario_id: str) -> Record | None:
        """None where there is none, or where the file is damaged and must be measured again."""
        return _read(self.path(scenario_id))

    def records(self) -> list[Record]:
        return list(filter(None, map(_read, sorted(self.folder.glob("*.record")))))

    def settled(self, scenario: Scenario, settings: Settings, or_reused: bool = True) -> Record | None:
        """The record, if measuring again would be a waste."""
        record = self.get(scenario.id)
        if record is None or not record.settled or record.fingerprint != scenario.fingerprint:
            return None
        if record.evidence.rule < RULE or (record.carried_from and not or_reused):
            return None
        if settings.device is None and _lacks_emulation(record, scenario):
            return None
        hung = any(fault.kind == "hang" for fault in record.faults)
        return None if hung and settings.deadline(scenario) > (record.provenance.timeout or 0) else record


def _lacks_emulation(record: Record, scenario: Scenario) -> bool:
    """Whether `--device cpu` kept it from the code for GPUs, which a run without that option tries."""
    if record.provenance.placement.device != "cpu" or record.evidence.also_emulated:
        return False
    is_due = record.is_users and record.config is not None and record.status in ("pass", "unjudged")
    return scenario.gpu_branches or is_due


def stored_ids(results: Path) -> set[str]:
    return {path.stem.replace(".", "/") for path in _files(results)}


def newest_record(results: Path) -> Record | None:
    files = sorted(_files(results), key=lambda path: path.stat().st_mtime, reverse=True)
    return next(filter(None, map(_read, files)), None)


def _files(results: Path) -> Iterator[Path]:
    return results.glob("*/*.records/*.record")


def _read(path: Path) -> Record | None:
    try:
        stored = read_json(path)
        if isinstance(stored, dict) and isinstance(stored.get("schema"), int) and stored["schema"] > FORMAT:
            raise UsageError(f"{path} has format {stored['schema']}, from a newer dsparity: upgrade to use it")
        return derived(Record.model_validate(migrations.upgraded(stored)))
    except (FileNotFoundError, ValueError):
        return None
