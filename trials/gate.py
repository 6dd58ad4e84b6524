"""How often the gate raises a false alarm, and how often it finds a planted slowdown.

The pinned release is compared with a copy of itself, and with one whose every step spins for a fifth of what it took,
without a Python call. Each copy is imported five times, and a scenario is judged and metered once an import; `--whole`
does that every time. A comparison with itself is tested as the only scenario, and a slowdown as one of the quick
suite's, which is the harder case for each.
"""

import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from dsparity.analysis.contrast import Contrast, contrast, with_time
from dsparity.runner.launcher import Launcher, open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.selection import select
from dsparity.versions import specs
from dsparity.versions.tree import Tree
from trials import PINNED, planting

#: The cheapest trainings. Their steps take milliseconds, so they are also the noisiest.
SCENARIOS = "zero/stage[0-3]-fp32-mlp-torch-adam"
IMPORTS, ROUNDS, TRIES = 5, 10, 10
MOST_ALARMS, FEWEST_FOUND = 1, 9


def with_itself(launcher: Launcher, release: Tree, copy: Tree, whole: bool) -> Iterator[Contrast]:
    """Each is judged as the only scenario of its comparison, which is when an alarm comes most readily."""
    for _ in range(IMPORTS):
        with open_target(launcher, release) as base, open_target(launcher, copy) as head:
            for scenario in select(None, [SCENARIOS]):
                untimed = contrast(scenario, base, head)
                for turn in range(ROUNDS):
                    if turn:
                        untimed = contrast(scenario, base, head) if whole else untimed.replace(changes=())
                    yield with_time(untimed, scenario, base, head)


def with_slowdown(launcher: Launcher, release: Tree, slow: Tree) -> Iterator[Contrast]:
    """Each is judged as one of the quick suite's many, which is when an alarm needs more evidence."""
    scenarios = select(None, [SCENARIOS])
    with open_target(launcher, release) as base, open_target(launcher, slow) as head:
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
    release = specs.resolve(PINNED, None)
    with tempfile.TemporaryDirectory() as folder, open_launcher(Settings(device="cpu")) as launcher:
        slow = planting.Copy(Path(folder, "slow")).turn_on(("slower_by", 0.2)).tree
        copy = planting.Copy(Path(folder, "same")).tree
        found = tally("20% slower", with_slowdown(launcher, release, slow))["slower"]
        alarms = tally("with itself", with_itself(launcher, release, copy, whole))["alarm"]
        print(f"{launcher.hardware.cpu}, {launcher.hardware.cores} cores, torch {launcher.stack.torch}")
    print(f"false alarms: {alarms} (at most {MOST_ALARMS}); found: {found} of {TRIES} (at least {FEWEST_FOUND})")
    raise typer.Exit(int(alarms > MOST_ALARMS or found < FEWEST_FOUND))


if __name__ == "__main__":
    typer.run(main)
