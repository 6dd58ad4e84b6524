"""Runs that are interrupted, killed or made side by side, among awkward paths and a launcher's leftover variables."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from asv.results import Results

from commands import DSPARITY, eventually, is_gone
from dsparity.asv_plugin import upkeep
from dsparity.processes import leftovers
from dsparity.schemas.record import Record
from dsparity.storage.files import cache_dir
from dsparity.versions import releases

VERSIONS = ("0.20.2", "0.20.3")
TRACK = [*DSPARITY, "track", "..".join(VERSIONS), "--out", "the résults"]
INHERITED = {
    "RANK": "3",
    "LOCAL_RANK": "3",
    "WORLD_SIZE": "8",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "not a port",
    "NCCL_DEBUG": "INFO",
    "CUDA_VISIBLE_DEVICES": "5,7",
}
_LITTERING = """
import sys
from dsparity.processes import job, parent, placement
with parent.start("jobs:nothing", placement.parent_environment()) as warm:
    if sys.argv[1:]:
        warm.run([job.Process(name="rank 0", entry="jobs:litter", payload=sys.argv[1:])], 600)
"""


class Host:
    """A user's folders, with an empty cache, and the processes that run among them."""

    def __init__(self, home, temporary):
        self.home, self.temporary = home, temporary
        self.cache, self.results = home / "the caché", home / "the résults" / "results"
        folders = {"DSPARITY_CACHE": self.cache, "DSPARITY_RELEASES": home / "the reléases", "TMPDIR": temporary}
        self.env = os.environ | INHERITED | {name: str(path) for name, path in (folders | {"MARK": home}).items()}

    def start(self, command, **env):
        return subprocess.Popen(
            command,
            cwd=self.home,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process):
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def processes(self):
        """All that descend from the commands started here, whoever their parent is by now."""
        found = psutil.process_iter(["environ"])
        return [one for one in found if (one.info["environ"] or {}).get("MARK") == str(self.home)]

    def kill(self, processes):
        """At one stroke, so that none can clear up after another."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def records(self):
        return {path: path.read_bytes() for path in self.results.glob("*/*.records/*.record")}

    def has_ranks(self):
        with contextlib.suppress(FileNotFoundError):
            return any(self.cache.glob("scratch/*/*/process-1.log"))

    def leftovers(self):
        files = [*self.temporary.iterdir(), *self.cache.glob("scratch/*"), *self.home.rglob("*.partial")]
        return [path for path in files if not path.name.startswith("torchinductor_")]  # torch's own cache


@pytest.fixture
def host(tmp_path):
    releases.updated()
    (archives := tmp_path / "my hôme" / "the reléases").mkdir(parents=True)
    for version in VERSIONS:
        shutil.copy(cache_dir("sdists") / f"deepspeed-{version}.tar.gz", archives)
    (temporary := tmp_path / "the témporary files").mkdir()
    host = Host(archives.parent, temporary)
    yield host
    host.kill(host.processes())


@pytest.mark.slow
def test_track_goes_on_from_wherever_it_was_stopped(host):
    command = [*TRACK, "-k", "zero/stage[012]-fp32-mlp-torch-adam"]
    kept = {}

    def building_the_history():
        return (host.cache / "repos" / "releases.git").exists()

    def importing():
        return set(host.temporary.glob("*/parent.log")) - left_by_a_kill

    def training():
        return len(host.records()) > len(kept) and host.has_ranks()

    def publishing():
        return any(host.results.parent.rglob("asv.css"))

    def ctrl_c(process):
        os.killpg(process.pid, signal.SIGINT)

    def kill_all(_process):
        host.kill(host.processes())

    for moment, stop, status in (
        (building_the_history, kill_all, -signal.SIGKILL),
        (importing, ctrl_c, 130),
        (training, ctrl_c, 130),
        (training, subprocess.Popen.terminate, 143),
        (training, subprocess.Popen.kill, -signal.SIGKILL),
        (training, kill_all, -signal.SIGKILL),
        (publishing, kill_all, -signal.SIGKILL),
    ):
        left_by_a_kill = set(host.temporary.glob("*/parent.log"))
        process = host.start(command)
        eventually(lambda: moment() or process.poll() is not None, 300)  # noqa: B023
        stop(process)
        output = process.communicate()[0]
        assert (process.returncode, "Traceback" in output) == (status, False), (moment.__name__, output)
        eventually(lambda: not host.processes())
        if status > 0:
            assert host.leftovers() == []
        if moment is training:
            assert f"{6 - len(kept)} of 6 results to measure" in output
        assert kept.items() <= host.records().items()
        records = host.records()
        statuses = {path: Record.model_validate_json(text).status for path, text in records.items()}
        assert set(statuses.values()) <= {"pass", "error"}
        kept = {path: text for path, text in records.items() if statuses[path] == "pass"}

    assert "0 of 6 results to measure" in host.finish(host.start(command))
    assert (host.records(), host.leftovers(), host.processes()) == (kept, [], [])
    assert (host.results.parent / "html" / "index.json").is_file()


@pytest.mark.parametrize("victims", ["the caller", "all but the rank's child", "all"])
def test_what_a_killed_run_leaves_goes_with_the_next(host, victims):
    files, pids = host.home / "files", host.home / "pids"
    program = [sys.executable, "-c", _LITTERING]
    with host.start([*program, files, pids]) as caller:
        eventually(lambda: pids.exists() and pids.read_text())
        litter, child = list(map(Path, files.read_text().splitlines())), int(pids.read_text().split()[1])
        host.finish(host.start(program))
        assert all(path.exists() for path in litter)  # a run that lives keeps its own
        everyone = host.processes()
        host.kill(
            {
                "the caller": [psutil.Process(caller.pid)],
                "all but the rank's child": [one for one in everyone if one.pid != child],
                "all": everyone,
            }[victims]
        )
    eventually(lambda: {one.pid for one in host.processes()} <= {child})

    host.finish(host.start(program))

    eventually(lambda: is_gone(child))
    assert ([path for path in litter if path.exists()], host.leftovers()) == ([], [])


@pytest.mark.slow
def test_two_runs_share_an_empty_cache_with_no_room_and_a_damaged_result_is_repaired(host):
    name = "zero/stage3-fp32-mlp-torch-adam"
    run = [*DSPARITY, "run", "--deepspeed", "0.20.3", "-k", name, "--json", "the run.json"]
    for process in [host.start(command, DSPARITY_CACHE_GIB="0") for command in ([*TRACK, "-k", name], run)]:
        host.finish(process)
    records = host.records()
    found = [*map(json.loads, records.values()), *json.loads((host.home / "the run.json").read_text())["scenarios"]]
    assert [record["status"] for record in found] == ["pass"] * 3
    assert len({one["metrics"]["max_diff"] for one in found if one["provenance"]["deepspeed"]["spec"] == "0.20.3"}) == 1

    lost, sound = records
    damaged = [host.results / "benchmarks.json", *host.results.glob("*/*.json")]
    for file, content in zip([lost, *damaged], [b'{"id', b"", b"\xff\x00", b"[]", b'{"version"'], strict=True):
        file.write_bytes(content)

    output = host.finish(host.start([*TRACK, "-k", name]))

    assert "1 of 2 results to measure" in output
    assert all(f"{file.name} is damaged" in output for file in damaged)
    assert (json.loads(lost.read_text())["status"], sound.read_bytes()) == ("pass", records[sound])
    for file in host.results.glob("*/*-*.json"):
        assert Results.load(str(file)).get_result_value("zero.Zero.track_score", [[repr(name)]]) == [1]


def test_a_second_track_into_one_folder_waits_for_the_first(host):
    with upkeep.keeping(host.results, print):
        second = host.start([*TRACK, "-k", "zero/stage0-fp32-mlp-torch-adam"])
        assert any("another run is writing" in line for line in second.stdout)
        assert not any(host.temporary.iterdir())
    eventually(lambda: any(host.temporary.glob("*/parent.log")))
    second.terminate()
    second.communicate()


def test_a_clearing_that_is_interrupted_is_ended_by_the_next_run(tmp_path, monkeypatch):
    def interrupted(_folder):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), leftovers.temporary_folder(tmp_path):
        patch.setattr(leftovers, "_end_processes_in", interrupted)
    with leftovers.temporary_folder(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []
