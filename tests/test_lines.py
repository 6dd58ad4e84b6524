"""Which lines of DeepSpeed a change touches, and which of them ran."""

import gc
import json
import shutil
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import dsparity, run
from dsparity.analysis.comparison import Comparison, lines_run
from dsparity.analysis.contrast import contrast
from dsparity.analysis.difference import Difference
from dsparity.report import junit, markdown
from dsparity.runner.launcher import open_target
from dsparity.runner.measure import lines_of_import
from dsparity.selection import select
from dsparity.versions import statements, tree

CHEAP = "zero/stage1-fp32-mlp-torch-adam"
SOURCE = '''
def step(loss, clip):
    """Takes one."""
    if clip:
        loss = min(loss, clip)
    loss += 1
    return loss
'''


def difference(tmp_path, old, new, file="runtime/engine.py"):
    for side, text in (("base", SOURCE), ("head", SOURCE.replace(old, new))):
        (tmp_path / side / file).parent.mkdir(parents=True)
        (tmp_path / side / file).write_text(textwrap.dedent(text))
    return Difference.between(tmp_path / "base", tmp_path / "head")


@pytest.mark.parametrize(
    ("old", "new", "touched"),
    [
        ("Takes one.", "Takes two.", []),
        ("loss += 1", "loss += (\n        1)  # as before", []),
        ("loss += 1", "loss += 2", [6]),
        ("    loss += 1", "        loss += 1", [6]),
        ("    loss += 1\n", "", [5, 6]),
        ("    return", "    clip = 0\n    return", [7]),
    ],
)
def test_a_change_touches_statements_and_not_their_layout(tmp_path, old, new, touched):
    found = difference(tmp_path, old, new).lines_run({})
    assert [line for missed in found.missed for line in missed.lines] == touched


def test_code_that_no_training_runs_is_not_counted(tmp_path):
    assert difference(tmp_path, "+= 1", "+= 2", "inference/engine.py").lines_run({}).touched == 0


def test_compare_names_the_changed_lines_that_no_rank_ran(launcher, target, tmp_path):
    root = shutil.copytree(target.tree.package, tmp_path / "deepspeed", symlinks=True).parent
    engine = root / "deepspeed/runtime/engine.py"
    ran = "import deepspeed.comm\n        if deepspeed.comm.get_rank() == 1:\n            self.only_there = 1"
    never = "self.never = 1\n        self.nor_this = 1"
    for function, code in (("_take_model_step(self, lr_kwargs", ran), ("get_type(self", never)):
        head = next(line for line in engine.read_text().splitlines() if f"def {function}" in line)
        engine.write_text(engine.read_text().replace(head, f"{head}\n        {code}"))
    with open_target(launcher, tree.of_directory(root)) as changed:
        found = [contrast(select(None, [CHEAP])[0], target, changed)]
        edit = Difference.between(target.tree.package, changed.tree.package)
        lines = lines_run([found[0].lines], edit, lambda: lines_of_import(launcher, changed.tree))
        comparison = Comparison.of(found).replace(lines=lines)

    [missed] = comparison.lines.missed
    assert (missed.file, missed.function, len(missed.lines)) == ("runtime/engine.py", "DeepSpeedEngine.get_type", 2)
    assert "touches 5 lines of training code; 3 ran; these 2 did not" in markdown.render(comparison)
    assert markdown.render(comparison).splitlines()[0].endswith("none worse; 2 of 5 changed lines did not run")
    assert b'<skipped message="2 of 5 changed lines did not run"' in junit.of_comparison(comparison)


@pytest.mark.slow
def test_run_writes_the_usual_report(tmp_path):
    done = dsparity("run", "-k", CHEAP, "--untimed", "--coverage", "--json", "out.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "stage_1_and_2.py" in (tmp_path / "htmlcov" / "index.html").read_text()
    assert json.loads((tmp_path / "out.json").read_text())["scenarios"][0]["status"] == "pass"


ON_A_DEVICE = """
import os, sys, threading, torch
from pathlib import Path
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from dsparity.meters import calls, lines
from deepspeed import hooks

_setup_privateuseone_for_python_backend("toy")
library = torch.library.Library("aten", "IMPL")
empty = lambda size, **_: torch._C._acc.create_empty_tensor(size, torch.float)
library.impl("empty.memory_format", empty, "PrivateUse1")
with lines.recording(Path("deepspeed"), Path()):
    lines.follow_backward(torch.device("toy"))
    hooks.step()
print(hooks.threads[0] is threading.main_thread(), 9 in lines.collected(Path())["hooks.py"])
calls.count(hooks.step)
print(hooks.threads[1] is threading.main_thread(), flush=True)
os._exit(0)
"""
HOOKS = """import threading, torch
threads = []
class Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, leaf):
        return torch.empty((), device="toy")
    @staticmethod
    def backward(context, gradient):
        threads.append(threading.current_thread())
def step():
    Layer.apply(torch.ones((), requires_grad=True)).backward(torch.empty((), device="toy"))
"""


def test_backward_is_seen_on_the_thread_of_a_device(tmp_path):
    """Torch gives any device a thread as it does a GPU, so one that is made up in Python will do."""
    (tmp_path / "deepspeed").mkdir()
    (tmp_path / "deepspeed/__init__.py").touch()
    (tmp_path / "deepspeed/hooks.py").write_text(HOOKS)
    done = run([sys.executable, "-c", ON_A_DEVICE], cwd=tmp_path)
    assert done.stdout.split() == ["False", "True", "True"], done.stderr


def test_sources_are_parsed_side_by_side_though_a_collection_switches_threads():
    source = b"x = [[[1, 2]]]\n" * 2000

    def switch(*_):
        time.sleep(0)

    gc.callbacks.append(switch)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert [len(found) for found in pool.map(statements.of_source, [source] * 8)] == [2000] * 8
    finally:
        gc.callbacks.remove(switch)
