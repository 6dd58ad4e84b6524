"""Runs the parts of `make gpu-test`, several at once, and leaves their records and logs in one archive.

Usage: python -m trials.gpu.parts DEADLINE ARCHIVE [WORD...]
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from dsparity.processes.leftovers import temporary_folder
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.selection import select
from dsparity.training.features.loop.config import BY_LOCAL_RANK
from trials import CHECKOUT
from trials.gpu import RELEASES

#: The float64 reference of a larger model would crowd the other parts off the GPU.
_MOST_PARAMETERS = 200_000_000
#: How many scenarios one part takes: of the quick suite, and of those that need a GPU, most of which compile.
_QUICK_AT_ONCE, _GPU_ONLY_AT_ONCE = 9, 4
#: Of the other scenarios, one in so many of each family is tried, and those that meet NCCL's or a GPU's own ways.
_SAMPLE = 40
_BY_DEVICE = (
    *("training/stage0-sparse", "training/stage3-nested-output-leaf-modules", "training/stage2-unused-on-one-rank"),
    *("training/stage2-bf16-accumulation-autoep-deferred-products", "training/stage3-resume-lone-ranks-python-writer"),
)
#: Two ranks and the reference.
_CORES_A_PART = 3
_TRACKED = "zero/stage3-fp32-mlp-torch-adam"
#: Kept back from the deadline, for the parts to write their records and for the archive.
_SECONDS_TO_END = 20.0


@dataclass(frozen=True)
class Part:
    name: str
    #: Each is the arguments of `python -m`. They run in turn, in the part's folder.
    commands: Sequence[Sequence[str]]
    #: The ids that it must leave a record of, once for each release.
    scenarios: Sequence[str] = ()


def parts() -> Iterator[Part]:
    """The most telling first."""
    yield Part("doctor", [["dsparity", "doctor", "--json", "doctor.json"]])
    yield Part("meters", [["trials.gpu.meters"]])
    yield Part("emulation", [["trials.gpu.emulation"]])
    yield from _runs("quick", select("quick"), _QUICK_AT_ONCE)
    # Both tags, and none of the commits before them.
    asv_run = ["asv", "run", " ".join(f"v{version}" for version in RELEASES) + " --no-walk", "--show-stderr"]
    yield Part("asv", [[*asv_run, "--bench", re.escape(_TRACKED)], ["asv", "publish"]], [_TRACKED] * len(RELEASES))
    anywhere = [one for one in select("full") if not (one.quick or one.is_slow or _needs_a_gpu(one))]
    plain = [one for one in anywhere if one.id not in _BY_DEVICE and not _may_be_skipped(one)]
    sample = [one for _, own in groupby(plain, key=lambda one: one.family) for one in list(own)[::_SAMPLE]]
    yield from _runs("standard", [*select(None, _BY_DEVICE), *sample], _QUICK_AT_ONCE)
    gpu_only = [one for one in select("full") if _needs_a_gpu(one) and not one.quick and _fits(one)]
    for family in dict.fromkeys(one.family for one in gpu_only):
        yield from _runs(family, [one for one in gpu_only if one.family == family], _GPU_ONLY_AT_ONCE)


def _needs_a_gpu(scenario: Scenario) -> bool:
    return scenario.cuda_only or scenario.gpu_branches


def _may_be_skipped(scenario: Scenario) -> bool:
    """On a host with one GPU."""
    return not getattr(scenario.workload, "settings", {}).keys().isdisjoint(BY_LOCAL_RANK)


def _fits(scenario: Scenario) -> bool:
    return not isinstance(scenario.workload, Training) or scenario.workload.model.parameters <= _MOST_PARAMETERS


def _runs(name: str, scenarios: Sequence[Scenario], most: int) -> Iterator[Part]:
    """Untimed, since a time taken beside other parts would mean nothing."""
    count = -(-len(scenarios) // most)
    for index in range(count):
        ids = [scenario.id for scenario in scenarios[index::count]]
        command = ["dsparity", "run", "--untimed", "--json", "run.json", *(f"-k{one}" for one in ids)]
        yield Part(f"{name}-{index + 1}" if count > 1 else name, [command], ids)


class Running:
    def __init__(self, part: Part, folder: Path) -> None:
        self.part, self.folder, self._pending = part, folder, list(part.commands)
        self._started = self._ended = time.monotonic()
        self.cut_off = False
        folder.mkdir()
        config = json.loads((CHECKOUT / "asv.conf.json").read_text()) | {"benchmark_dir": str(CHECKOUT / "benchmarks")}
        if part.name == "asv":
            (folder / "asv.conf.json").write_text(json.dumps(config))
        self._process = self._start()

    def goes_on(self) -> bool:
        """Starts the next command when the last has ended well."""
        if self._process.poll() == 0 and self._pending and not self.cut_off:
            self._process = self._start()
        if self._process.returncode is None:
            self._ended = time.monotonic()
        return self._process.returncode is None

    def interrupt(self) -> None:
        if self.goes_on():
            self.cut_off = True
            self._process.send_signal(signal.SIGINT)  # the one signal that asv cleans up after too

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def report(self) -> tuple[bool, list[str]]:
        """Whether all is well, and the lines that say so."""
        records = [json.loads(file.read_text()) for file in self.folder.rglob("*.record")]
        with contextlib.suppress(FileNotFoundError):
            records += json.loads((self.folder / "run.json").read_text())["scenarios"]
        unreached = Counter(self.part.scenarios) - Counter(record["id"] for record in records)
        rehearsed = os.environ["DSPARITY_DEVICE"] == "cpu"
        # Where there is a GPU, a skip means that something has not been tried on it.
        bad = [one for one in records if one["status"] in ("fail", "error", *(() if rehearsed else ("skip",)))]
        all_skipped = bool(records) and all(record["status"] == "skip" for record in records)  # which exits with 2
        well = not (self.cut_off or unreached or bad) and (self._process.returncode == 0 or all_skipped)
        counts = ", ".join(f"{count} {status}" for status, count in Counter(one["status"] for one in records).items())
        state = "ok" if well else "CUT OFF" if self.cut_off else "FAILED"
        lines = [f"{state:8}{self.part.name:12}{self._ended - self._started:4.0f} s  {counts}"]
        lines += [f"    {one['status']} {one['id']}: {one['reason']}" for one in bad]
        lines += [f"    not reached: {name}" for name in unreached]
        if not records and (not well or self.part.name in ("meters", "emulation")):
            lines += [f"    {line}" for line in (self.folder / "log").read_text(errors="replace").splitlines()[-20:]]
        return well, lines

    def _start(self) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", *self._pending.pop(0)],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def main(deadline: str, archive: str, *words: str) -> int:
    chosen = [part for part in parts() if not words or {part.name, part.name.partition("-")[0]} & set(words)]
    if not chosen:
        sys.exit(f"no part is named so: there are {', '.join(part.name for part in parts())}")
    os.environ |= {"DSPARITY_REPO": "releases", "DSPARITY_SUITE": "quick", "DSPARITY_JOBS": "1"}
    at_once = max(len(os.sched_getaffinity(0)) // _CORES_A_PART, 1)
    signalled: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signalled.append(number))
    with temporary_folder() as folder:
        running: list[Running] = []
        while not signalled and time.time() < float(deadline) - _SECONDS_TO_END:
            room = at_once - _going(running)
            running += [Running(part, folder / part.name) for part in chosen[len(running) :][:room]]
            if len(running) == len(chosen) and not _going(running):
                break
            time.sleep(0.2)
        _end(running)
        reports = [one.report() for one in running]
        if left := [part.name for part in (*(one.part for one in running if one.cut_off), *chosen[len(running) :])]:
            reports.append((False, [f"Not finished. For the rest: make gpu-test PARTS='{' '.join(left)}'"]))
        text = "\n".join([f"on {os.environ['DSPARITY_DEVICE']}", *(line for _, lines in reports for line in lines)])
        (folder / "report.txt").write_text(text + "\n")
        Path(archive).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(folder, "gpu-test")
    print(f"{text}\nRecords and logs: {archive}")
    return int(not all(well for well, _ in reports))


def _going(running: Sequence[Running]) -> int:
    return sum(one.goes_on() for one in running)


def _end(running: Sequence[Running]) -> None:
    for one in running:
        one.interrupt()
    patience = time.monotonic() + _SECONDS_TO_END / 2
    while time.monotonic() < patience and _going(running):
        time.sleep(0.2)
    for one in running:
        one.kill()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
