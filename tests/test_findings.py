"""The scripts of docs/findings.md print what the page quotes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from dsparity.report.dashboard import defects
from dsparity.verdicts.known_defects import DEFECTS

DOCS = Path(__file__).parent.parent / "docs"
PAGE = (DOCS / "findings.md").read_text()
QUOTED = dict(re.findall(r"^\$ python docs/findings/(\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))

#: The scripts that need a native op borrow the harness's cache, and so do not build it a second time.
NATIVE = ("fp16_masters_autocast", "superoffload_rollback", "zenflow")
WITH_CACHED_OPS = """
import contextlib, runpy, sys
from dsparity.versions import native_ops, tree
native_ops.install(tree.installed().package, contextlib.nullcontext)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted((DOCS / "findings").glob("*.py")), ids=lambda script: script.stem)
def test_a_script_prints_what_the_page_quotes(script, tmp_path, monkeypatch):
    assert "dsparity" not in script.read_text()
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")  # for ninja
    launcher = ["-c", WITH_CACHED_OPS] if script.stem in NATIVE else []
    launcher += ["-m", "dsparity.devices.emulate"] if "needs two GPUs" in script.read_text() else []
    done = subprocess.run(
        [sys.executable, *launcher, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    quoted = QUOTED[script.name].splitlines()
    assert quoted and [line for line in done.stdout.splitlines() if line in quoted] == quoted, done.stdout


def test_every_known_defect_is_described_with_a_script():
    described = defects.described()
    assert described.keys() == {defect.name for defect in DEFECTS}
    assert all(one["avoid"] and "deepspeed" in one["script"]["source"] for one in described.values())
