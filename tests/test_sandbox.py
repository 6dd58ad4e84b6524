"""A script cannot change the user's files, whatever the kernel offers."""

from pathlib import Path

import pytest

from dsparity.analysis import script_checking
from dsparity.analysis.comparison import Unwatched
from dsparity.processes.sandbox import mirror
from dsparity.runner.measure import measure

SCRIPT = Path(__file__).parent / "data" / "scripts" / "saving.py"


def contents(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A folder of results. The working directory is beside it, and has a link to it and a note of its path."""
    out, work = tmp_path / "out, a:b", tmp_path / "work"
    for name in ("tensors", "pickled", "copied", "removed", "truncated", "packed", "folder/inner", "last/inner"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("kept")
    (out / "large").write_bytes(bytes(20_000_000))
    monkeypatch.chdir(work.mkdir() or work)
    Path("where").write_text(str(out))
    return out


@pytest.fixture
def check(target, monkeypatch):
    monkeypatch.setattr(script_checking, "measure", lambda *given: measure(*given, timed=False, metered=False))

    def check(kernel, *words, **options):
        with target.parent.branch(f"kernels:{kernel}", {}, 60) as parent:
            wanted = script_checking.ScriptCheck(SCRIPT, words, **options)
            return wanted.run_on(target.replace(parent=parent), None, Unwatched()).scenarios[0]

    return check


@pytest.mark.parametrize("kernel", ["as_it_is", "unprivileged", "docker"])
@pytest.mark.parametrize("way", ["../{out.name}", "--out={out}", "link"])
def test_a_script_sees_its_changes_and_the_user_does_not(check, out, kernel, way):
    if way == "link":
        Path("link").symlink_to(out)
    before = contents(out.parent)
    record = check(kernel, way.format(out=out), "--renames")
    assert contents(out.parent) == before
    assert record.status == "pass", record.reason


@pytest.mark.parametrize(
    ("kernel", "status", "words"),
    [
        ("unprivileged", "pass", "within every bound"),
        ("docker", "error", "kept from changing a file ([Errno 13] Permission denied: '{out}/checkpoints"),
        ("bare", "error", "was not run, since this kernel cannot keep it from changing your files"),
    ],
)
def test_a_path_that_only_the_script_knows_is_safe_too(check, out, kernel, status, words):
    before = contents(out.parent)
    record = check(kernel)
    assert contents(out.parent) == before
    assert (record.status, words.format(out=out) in record.reason) == (status, True), record.reason
    assert status == "pass" or "--allow-writes" in record.reason


def test_the_user_may_allow_writes(check, out):
    assert check("bare", allow_writes=True).status == "pass"
    assert not (out / "removed").exists()


def test_what_has_no_room_in_the_copy_is_linked(out, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_MOST_BYTES", 1000)
    mirror.make(root := tmp_path / "work" / "copy", [out], beside=[])
    assert [one.name for one in mirror.twin(root, out).rglob("*") if one.is_symlink()] == ["large"]
    assert (mirror.twin(root, out) / "large").samefile(out / "large")
