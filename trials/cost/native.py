"""Whether a commit that leaves the native sources alone builds anything."""

import shutil
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from dsparity.runner import measure as runner
from dsparity.runner.launcher import Launcher, open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.versions import specs
from dsparity.versions.git import git
from trials import PINNED
from trials.cost.row import Row

#: Uses DeepSpeed's own Adam, which is a native op.
_SCENARIO = "zero/stage2-fp32-mlp"


def measure(_reduced: bool) -> list[Row]:
    with temporary_folder() as folder, open_launcher(Settings()) as launcher:
        fork = shutil.copytree(specs.resolve(PINNED, None).root, folder / "DeepSpeed", symlinks=True)
        git("init", "--quiet", fork)
        builds = [_builds_at_a_new_commit(fork, launcher) for _ in range(2)]
    what = "a second commit whose native sources are unchanged"
    return [Row(what, "no native build", f"{builds[1]} builds", builds[1] == 0)]


def _builds_at_a_new_commit(fork: Path, launcher: Launcher) -> int:
    with (fork / "deepspeed" / "runtime" / "engine.py").open("a") as file:
        file.write("# a change to Python alone\n")
    git("-C", fork, "add", "--", ".", ":!*.pyc")
    git("-C", fork, "-c", "user.name=dsparity", "-c", "user.email=", "commit", "--message", "Change the engine")
    notes: list[str] = []
    with open_target(launcher, specs.resolve("HEAD", str(fork))) as target:
        record = runner.measure(catalogue()[_SCENARIO], target, notes.append, timed=False)
    assert record.status == "pass", record.reason
    return sum(note.startswith("building") for note in notes)
