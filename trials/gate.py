"""How often the gate raises a false alarm, and how often it finds a planted slowdown. docs/gate.md has the method."""

import os
import shutil
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from dsparity.catalogue.selection import select
from dsparity.history.contrast import Contrast, contrast, with_time
from dsparity.runner.station import Settings, Station, mount, open_station
from dsparity.subject import specs, tree
from dsparity.subject.tree import Tree

RELEASE = "0.20.3"
#: The cheapest trainings. Their steps take milliseconds, so they are also the noisiest.
SCENARIOS = "zero/stage[0-3]-fp32-mlp-torch-adam"
MOUNTS, ROUNDS, TRIES = 5, 10, 10
MOST_ALARMS, FEWEST_FOUND = 1, 9

#: Each step spins for a fifth of what it took. The loop runs in C, so the count of Python calls gives nothing away.
SLOWDOWN = """

import time as _time

_forward, _step = DeepSpeedEngine.forward, DeepSpeedEngine.step


def _clocked_forward(self, *args, **kwargs):
    self._began = _time.perf_counter()
    return _forward(self, *args, **kwargs)


def _slow_step(self, *args, **kwargs):
    _step(self, *args, **kwargs)
    now = _time.perf_counter()
    any(map((now + 0.2 * (now - self._began)).__lt__, iter(_time.perf_counter, None)))


DeepSpeedEngine.forward, DeepSpeedEngine.step = _clocked_forward, _slow_step
"""


def copy_of(release: Tree, folder: Path, addition: str = "") -> Tree:
    shutil.copytree(release.root, folder, symlinks=True)
    with (folder / "deepspeed" / "runtime" / "engine.py").open("a") as engine:
        engine.write(addition)
    return tree.of_directory(folder)


def with_itself(station: Station, release: Tree, copy: Tree, whole: bool) -> Iterator[Contrast]:
    """Each is judged as the only scenario of its comparison, which is when an alarm comes most readily."""
    for _ in range(MOUNTS):
        with mount(station, release) as base, mount(station, copy) as head:
            for scenario in select(None, [SCENARIOS]):
                untimed = contrast(scenario, base, head)
                for turn in range(ROUNDS):
                    if turn:
                        untimed = contrast(scenario, base, head) if whole else untimed.but(changes=())
                    yield with_time(untimed, scenario, base, head)


def with_slowdown(station: Station, release: Tree, slow: Tree) -> Iterator[Contrast]:
    """Each is judged as one of the quick suite's many, which is when an alarm needs more evidence."""
    scenarios = select(None, [SCENARIOS])
    with mount(station, release) as base, mount(station, slow) as head:
        for turn in range(TRIES):
            scenario = scenarios[turn % len(scenarios)]
            yield with_time(contrast(scenario, base, head), scenario, base, head, among=len(select("quick")))


def tally(title: str, contrasts: Iterator[Contrast]) -> Counter[str]:
    """Prints each comparison, and counts the outcomes. `alarm` is any finding."""
    start, counts = time.monotonic(), Counter[str]()
    loads, ratios, launches = [], [], []
    for number, found in enumerate(contrasts, 1):
        if found.timing is None or found.timing.ratio is None:
            raise SystemExit(f"{found.head.id} was not timed: {found.base.reason}; {found.head.reason}")
        worse = [change.kind for change in found.changes if change.direction == "worse"]
        counts.update([found.timing.outcome, *(["alarm"] if worse else [])])
        loads.append(os.getloadavg()[0])
        ratios.append(found.timing.ratio)
        launches.append(found.timing.launches)
        print(number, found.head.id, found.timing.outcome, found.timing.reason, *worse, flush=True)
    print(
        f"{title}: {len(ratios)} comparisons in {time.monotonic() - start:.0f} s: {dict(counts)}; "
        f"median ratio {statistics.median(ratios):.3f}; {statistics.fmean(launches):.1f} launches each; "
        f"load {min(loads):.1f} to {max(loads):.1f}, median {statistics.median(loads):.1f}",
        flush=True,
    )
    return counts


def main(whole: Annotated[bool, typer.Option(help="Judge and meter again in every comparison.")] = False) -> None:
    release = specs.resolve(RELEASE, None)
    with tempfile.TemporaryDirectory() as folder, open_station(Settings(device="cpu")) as station:
        slow, copy = copy_of(release, Path(folder, "slow"), SLOWDOWN), copy_of(release, Path(folder, "same"))
        found = tally("20% slower", with_slowdown(station, release, slow))["slower"]
        alarms = tally("with itself", with_itself(station, release, copy, whole))["alarm"]
        print(f"{station.hardware.cpu}, {station.hardware.cores} cores, torch {station.stack.torch}")
    print(f"false alarms: {alarms} (at most {MOST_ALARMS}); found: {found} of {TRIES} (at least {FEWEST_FOUND})")
    raise typer.Exit(int(alarms > MOST_ALARMS or found < FEWEST_FOUND))


if __name__ == "__main__":
    typer.run(main)
