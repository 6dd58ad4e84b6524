"""A site that is published again, from what the last publishing kept, is the site that a first publishing gives."""

import os
import random

from commands import dsparity
from dsparity.storage.results import RecordFolder
from trials import synthetic

SCENARIOS, COMMITS = 8, 38


def test_new_inserted_changed_deleted_and_damaged_records_all_reach_the_site(tmp_path):
    repository, hashes = synthetic.repository(tmp_path / "repo", ["Plain"] * COMMITS)
    history = dict(zip(hashes, synthetic.history(SCENARIOS, COMMITS), strict=True))
    results, names = tmp_path / "results", [record.id for record in history[hashes[0]]]

    def site(cache):
        done = dsparity("publish", "--out", tmp_path, "--repo", repository.name, DSPARITY_CACHE=tmp_path / cache)
        assert done.returncode == 0, done.stderr
        return {file: file.read_bytes() for file in (tmp_path / "html" / "overview" / "data").rglob("*.json")}

    for commit in hashes[:3] + hashes[4:20]:
        synthetic.store(results, commit, history[commit])
    site("kept")
    synthetic.store(results, hashes[3], history[hashes[3]])
    first = site("kept")
    assert first == site("fresh")

    for commit in hashes[20:]:
        synthetic.store(results, commit, history[commit])
    folder = RecordFolder.of(results, synthetic.SERIES, hashes[7])
    was = folder.path(names[0]).stat()
    folder.path(names[0]).write_text(synthetic.record(0, random.Random(0), wrong=True).model_dump_json())
    os.utime(folder.path(names[0]), ns=(was.st_atime_ns, was.st_mtime_ns))
    folder.path(names[1]).unlink()
    folder.path(names[2]).write_text("{")
    for sheet in (tmp_path / "kept" / "sheets").glob(f"*/{names[3].replace('/', '.')}.json"):
        sheet.write_bytes(sheet.read_bytes()[:500])
    assert site("kept") == site("fresh again") != first
