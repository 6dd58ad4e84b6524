"""Runs the trials, and prints their rows as a Markdown table. Exits 1 if a target is missed."""

import argparse
import os
import sys
from collections.abc import Callable

from dsparity.meters import host
from trials import publishing
from trials.cost import checking, empty_cache, gating, launching, memory, native, peer, step_time, stock_asv, suite
from trials.cost.row import Row


def _publishing(reduced: bool) -> list[Row]:
    scenarios, commits = (20, 20) if reduced else (500, 200)
    found = publishing.measure(scenarios, commits)
    return [
        Row(
            f"`publish` of {scenarios} scenarios at {commits} commits, against {commits // 10}",
            f"at most {publishing.MOST_RATIO:g}x, under {publishing.MOST_BYTES / 1e9:g} GB",
            f"{found.ratio:.1f}x ({found.whole.seconds:.1f} s, {found.tenth.seconds:.1f} s), "
            f"{found.whole.peak_bytes / 1e9:.2f} GB",
            found.holds,
        ),
        Row(
            "`publish` again with one more commit, against the first time",
            f"at most {publishing.MOST_SHARE:g}x",
            f"{found.share:.2f}x ({found.one_more.seconds:.1f} s, {found.whole.seconds:.1f} s)",
            found.share <= publishing.MOST_SHARE,
        ),
    ]


#: Memory comes first, while this process holds no more than a run's would.
TRIALS: dict[str, Callable[[bool], list[Row]]] = {
    "memory": memory.measure,
    "launching": launching.measure,
    "peer": peer.measure,
    "check": checking.measure,
    "suite": suite.measure,
    "compare": gating.measure,
    "native": native.measure,
    "empty-cache": empty_cache.measure,
    "asv": stock_asv.measure,
    "step-time": step_time.measure,
    "publishing": _publishing,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m trials.cost", description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"any of {', '.join(TRIALS)}; default: all")
    parser.add_argument("--reduced", action="store_true", help="show that each works, with too few samples to judge")
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(TRIALS):
        parser.error(f"there is no trial {min(unknown)!r}")
    hardware = host.hardware()
    print(f"{hardware.cores} cores of {hardware.cpu}, {', '.join(hardware.gpus) or 'no GPU'}, ", end="")
    print(f"load {os.getloadavg()[0]:.1f} at the start\n\n| what | target | measured | met |\n|---|---|---|---|")
    missed = False
    for name in (name for name in TRIALS if name in (arguments.trials or TRIALS)):
        for row in TRIALS[name](arguments.reduced):
            print(f"| {row.what} | {row.target} | {row.measured} | {'yes' if row.holds else 'no'} |", flush=True)
            missed |= not row.holds
    return int(missed and not arguments.reduced)


if __name__ == "__main__":
    sys.exit(main())
