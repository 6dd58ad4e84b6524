"""Whether a commit that leaves the native sources alone builds anything."""

import shutil
from pathlib import Path

from dsparity.catalogue.selection import catalogue
from dsparity.ranks.leftovers import temporary_folder
from dsparity.runner import measure as runner
from dsparity.runner.station import Settings, Station, mount, open_station
from dsparity.subject import specs
from dsparity.subject.git import git
from trials.cost.row import Row

_RELEASE = "0.20.3"
#: Uses DeepSpeed's own Adam, which is a native op.
_SCENARIO = "zero/stage2-fp32-mlp"


def measure(_reduced: bool) -> list[Row]:
    with temporary_folder() as folder, open_station(Settings()) as station:
        fork = shutil.copytree(specs.resolve(_RELEASE, None).root, folder / "DeepSpeed", symlinks=True)
        git("init", "--quiet", fork)
        builds = [_builds_at_a_new_commit(fork, station) for _ in range(2)]
    what = "a second commit whose native sources are unchanged"
    return [Row(what, "no native build", f"{builds[1]} builds", builds[1] == 0)]


def _builds_at_a_new_commit(fork: Path, station: Station) -> int:
    with (fork / "deepspeed" / "runtime" / "engine.py").open("a") as file:
        file.write("# a change to Python alone\n")
    git("-C", fork, "add", "--", ".", ":!*.pyc")
    git("-C", fork, "-c", "user.name=dsparity", "-c", "user.email=", "commit", "--message", "Change the engine")
    notes: list[str] = []
    with mount(station, specs.resolve("HEAD", str(fork))) as rig:
        record = runner.measure(catalogue()[_SCENARIO], rig, notes.append, timed=False)
    assert record.status == "pass", record.reason
    return sum(note.startswith("building") for note in notes)
