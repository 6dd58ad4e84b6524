"""Results that a released dsparity stored open whole. Add a folder for each format, and never edit one."""

import json
import shutil
from pathlib import Path

import pytest

from commands import dsparity
from dsparity.catalogue.selection import catalogue
from dsparity.history.store import Shelf
from dsparity.records.record import FORMAT
from dsparity.runner.station import Settings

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
def test_every_record_opens_whole_and_is_not_measured_again(folder):
    statuses = set()
    for file in folder.glob("*/*.records/*.record"):
        stored = json.loads(file.read_text())
        record = Shelf(folder=file.parent).settled(catalogue()[stored["id"]], Settings())
        assert holds(record.model_dump(mode="json"), stored), file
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
