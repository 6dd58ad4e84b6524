"""Results that a released dsparity stored open whole. Add a folder for each format, and never edit one."""

import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from commands import dsparity
from dsparity.analysis.changes import compare_records
from dsparity.asv_plugin.tracking import Tracking
from dsparity.schemas.evidence import RULE
from dsparity.schemas.record import FORMAT
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.storage.results import RecordFolder
from dsparity.verdicts.known_defects import DEFECTS
from dsparity.versions import specs

STORED = Path(__file__).parent / "data" / "stored"
FOLDERS = [STORED / f"format-{number}" for number in range(1, FORMAT + 1)]


def holds(whole, part):
    """Later formats may add fields, but lose and change none."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items() if key != "schema")
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_record_opens_whole_and_is_measured_again_only_under_a_newer_rule(folder):
    statuses = set()
    for file in folder.glob("*/*.records/*.record"):
        stored = json.loads(file.read_text())
        records = RecordFolder(folder=file.parent)
        record = records.get(stored["id"])
        assert holds(record.model_dump(mode="json"), stored), file
        outdated = stored.get("evidence", {}).get("rule", RULE) < RULE
        assert records.settled(catalogue()[record.id], Settings()) == (None if outdated else record), file
        statuses.add(record.status)
    assert statuses == {"pass", "fail", "known", "skip"}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_folder_is_published(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "results")
    done = dsparity("publish", "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert list((tmp_path / "html" / "graphs").rglob("*Training.track_score.json"))
    pages = "".join(file.read_text() for file in (tmp_path / "html").rglob("*.json"))
    assert "gradient of embedding.weight is wrong" in pages


@pytest.fixture
def released(tmp_path):
    """What `dsparity track` stored at commit 746e377: 22 scenarios on four releases."""
    with tarfile.open(STORED / "written-by-746e377.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def test_released_records_open_whole_and_their_faults_still_show_the_known_defects(released):
    files = list(released.rglob("*.record"))
    assert len(files) == 88
    for file in files:
        stored = json.loads(file.read_text())
        record = RecordFolder(folder=file.parent).settled(catalogue()[stored["id"]], Settings())
        assert holds(record.model_dump(mode="json"), stored), file
        listed = [defect for defect in DEFECTS if defect.covers(record)]
        assert all(any(defect.explains(fault) for defect in listed) for fault in record.faults), file


def test_a_released_series_goes_on(released, launcher):
    """Its newest release is taken away, and measured again as if on the machine that stored the others."""
    names = ("multimodal/vit-cls-5patches-backward", "zero/stage3-fp32-mlp")
    repository, commits = specs.resolve_range("0.20.2..0.20.3", None)
    (newest,) = released.glob(f"*/{commits[-1][:8]}-*.records")
    folder = RecordFolder(folder=newest)
    earlier = [folder.get(name) for name in names]
    shutil.rmtree(newest)
    newest.with_suffix(".json").unlink()
    others = {file: file.read_bytes() for file in released.rglob("*.record")}
    there = launcher.replace(hardware=earlier[0].provenance.hardware, stack=earlier[0].provenance.stack)

    tracking = Tracking(there, repository, commits, [catalogue()[name] for name in names], released.parent)
    assert tracking.missing == 2
    tracking.run(SimpleNamespace(begin=print, advance=print))

    for was in earlier:
        changes = compare_records(was, folder.get(was.id))
        assert {one.direction for one in changes if one.measure != "host_bytes"} <= {"standing"}
    assert {file: file.read_bytes() for file in others} == others
    assert dsparity("publish", "--out", released.parent).returncode == 0
    (graph,) = released.parent.glob("html/graphs/arch-*/**/zero.Zero.track_score.json")
    assert [1 in scores for _, scores in json.loads(graph.read_text())] == [True] * 4
