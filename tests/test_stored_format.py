"""Results that a released dsparity stored open whole. Add a sample for each format, and never edit one."""

import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from commands import dsparity
from dsparity.analysis.changes import compare_records
from dsparity.asv_plugin.tracking import Tracking
from dsparity.schemas.evidence import RULE
from dsparity.schemas.scenario import Workload
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.storage.results import RecordFolder
from dsparity.versions import specs

STORED = Path(__file__).parent / "data" / "stored"
#: With how many records each has. The archives are what `track` and `make run` stored at those commits.
SAMPLES = {"format-1": 6, "format-2": 6, "written-by-746e377.tar.gz": 88, "written-by-3216723.tar.gz": 84}


def unpacked(sample, folder):
    if (STORED / sample).is_dir():
        return shutil.copytree(STORED / sample, folder / "results")
    with tarfile.open(STORED / sample) as archive:
        archive.extractall(folder, filter="data")
    return folder / "results"


def holds(whole, part):
    """Later formats may add fields, but lose and change none."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_record_opens_whole_with_its_verdict_and_is_measured_again(sample, tmp_path):
    files = list(unpacked(sample, tmp_path).rglob("*.record"))
    assert len(files) == SAMPLES[sample]
    for file in files:
        stored, records = json.loads(file.read_text()), RecordFolder(folder=file.parent)
        record, scenario = records.get(stored["id"]), catalogue()[stored["id"]]
        kept = {name: value for name, value in stored.items() if name not in ("schema", "workload")}
        if stored["status"] == "fail":  # today's list may name what it looks like
            record = record.replace(notes=[note for note in record.notes if "known defect" not in note], defects=())
        assert holds(record.model_dump(mode="json"), kept), file
        assert TypeAdapter(Workload).validate_python(record.workload) == scenario.workload, file
        assert records.settled(scenario, Settings()) is None


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_record_is_published(sample, tmp_path):
    statuses = [json.loads(file.read_text())["status"] for file in unpacked(sample, tmp_path).rglob("*.record")]
    done = dsparity("publish", "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert list((tmp_path / "html" / "graphs").rglob("*.track_score.json"))
    pages = [json.loads(file.read_text()) for file in (tmp_path / "html").glob("**/scenarios/*.json")]
    assert sorted(point["status"] for page in pages for point in page["points"] if point) == sorted(statuses)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"status": "skip", "reason": "needs a CUDA GPU"}, "machine"),
        ({"status": "skip", "reason": "libaio's headers are missing", "settled": False}, "machine"),
        ({"status": "skip", "reason": "this DeepSpeed has no `autosp`"}, "version"),
        ({"status": "error", "reason": "the disk is full", "settled": False}, "error"),
        ({"status": "unjudged", "reason": "the bound proves nothing"}, None),
        ({"status": "pass", "notes": ["the counterpart did not run: why"]}, None),
    ],
)
def test_a_status_of_format_1_becomes_the_evidence_for_it(stored, cause, tmp_path):
    passed = min(
        (json.loads(file.read_text()) for file in (STORED / "format-1").rglob("*.record")),
        key=lambda one: (one["status"] != "pass", one["provenance"]["deepspeed"]["version"]),
    )
    passed["provenance"]["deepspeed"]["version"] = "0.18.2"
    records = RecordFolder(folder=tmp_path)
    records.path(passed["id"]).write_text(json.dumps(passed | stored))
    record = records.get(passed["id"])
    assert holds(record.model_dump(mode="json"), stored) and record.stopped_by == cause


def test_records_whose_ids_are_too_long_for_a_file_are_kept_apart(tmp_path):
    record = RecordFolder(folder=next((STORED / "format-2").rglob("*.records"))).records()[0]
    records, ids = RecordFolder(folder=tmp_path), [record.id + "--with-groups" * 30 + end for end in ("-a", "-b")]
    for one in ids:
        records.put(record.replace(id=one))
    assert [records.get(one).id for one in ids] == ids


def test_a_released_series_goes_on(tmp_path, launcher):
    """Its newest release is measured again, by today's rule, as if on the machine that stored the others."""
    released = unpacked("written-by-746e377.tar.gz", tmp_path)
    names = ("multimodal/vit-cls-5patches-backward", "zero/stage3-fp32-mlp")
    repository, commits = specs.resolve_range("0.20.2..0.20.3", None)
    (newest,) = released.glob(f"*/{commits[-1][:8]}-*.records")
    folder = RecordFolder(folder=newest)
    earlier = [folder.get(name) for name in names]
    others = {file: file.read_bytes() for file in released.rglob("*.record") if file.parent != newest}
    there = launcher.replace(hardware=earlier[0].provenance.hardware, stack=earlier[0].provenance.stack)

    tracking = Tracking(there, repository, commits[-1:], [catalogue()[name] for name in names], released.parent)
    assert tracking.missing == 2
    list(tracking.run(SimpleNamespace(begin=print, advance=print)))

    for was in earlier:
        assert (folder.get(was.id).evidence.rule, folder.get(was.id).definition) == (RULE, was.definition)
        changes = compare_records(was, folder.get(was.id))
        assert {one.direction for one in changes if one.measure != "host_bytes"} <= {"standing"}
    assert {file: file.read_bytes() for file in others} == others
    assert dsparity("publish", "--out", released.parent).returncode == 0
    (graph,) = released.parent.glob("html/graphs/arch-*/**/zero.Zero.track_score.json")
    assert [1 in scores for _, scores in json.loads(graph.read_text())] == [True] * 4
