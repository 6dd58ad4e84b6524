"""How well counted work follows time, and how well it gates: python -m trials.work [fit] [releases] [gate]"""

import statistics
import sys
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from scipy import optimize, stats

from dsparity.analysis.changes import compare_records
from dsparity.analysis.contrast import contrast, with_time
from dsparity.meters.work import WEIGHTS
from dsparity.runner import scheduling
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Launcher, Target, open_launcher, open_target
from dsparity.runner.measure import time_launch
from dsparity.runner.metrics import of_metering
from dsparity.runner.plan import Launches
from dsparity.schemas.measurement import Metrics
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import select
from dsparity.versions import specs
from trials import PINNED, planting
from trials.gate import SCENARIOS

_FITTED = (
    *("zero/stage?-fp32-*-torch-adam", "zero/stage?-fp32-llama", "training/stage[23]-many-tensors"),
    *("training/stage[23]-accumulation", "training/stage[23]-checkpointing", "training/stage[23]-tiled-mlp"),
)
_PAIRS = (("0.18.4", "0.18.6"), ("0.18.6", "0.19.5"), ("0.19.9", "0.20.2"))
_SHARE, _ALIKE = 0.03, 200


def metered(scenario: Scenario, target: Target) -> Metrics:
    with target.launcher.parent.folder() as folder:
        jobs = Jobs(scenario, target, folder)
        return Metrics(
            **of_metering(jobs.run(Launches("costs", scenario.workload, (("meter", "count"),)))[0], jobs.placement)
        )


def fit(launcher: Launcher) -> None:
    """On one rank, where a step waits for nobody. The error is relative, so that a small step counts as much."""
    scenarios = [one.replace(ranks=1) for one in select(None, _FITTED)]
    with open_target(launcher, specs.resolve(None, None)) as target:
        found = [(metered(one, target), 1e9 * min(time_launch(one, target))) for one in scenarios]
    names = [name for name, weight in WEIGHTS.items() if weight]
    counts, times = np.array([[one.work[name] for name in names] for one, _ in found]), np.array([t for _, t in found])
    best = optimize.nnls(counts / times[:, None], np.ones(len(times)))[0]
    for title, weights in (("in use", [WEIGHTS[name] for name in names]), ("best", best)):
        ratios = counts @ weights / times
        print(
            f"weights {title}: {dict(zip(names, np.round(weights, 2).tolist(), strict=True))}; work over time in",
            end=" ",
        )
        print(f"{len(times)} trainings: {ratios.min():.2f} to {ratios.max():.2f}, median {np.median(ratios):.2f}")
    print(f"their steps take {times.min() / 1e6:.1f} to {times.max() / 1e6:.0f} ms")


def releases(launcher: Launcher) -> None:
    pairs = []
    for versions in _PAIRS:
        old, new = (specs.resolve(version, None) for version in versions)
        with open_target(launcher, old) as base, open_target(launcher, new) as head:
            for scenario in select(None, ["zero/stage[23]-fp32-mlp-torch-adam", "training/stage2-accumulation"]):
                found = with_time(contrast(scenario, base, head), scenario, base, head)
                was, now = found.base.metrics.step_work, found.head.metrics.step_work
                if was and now and found.timing and found.timing.ratio:
                    pairs.append((now / was, found.timing.ratio))
                    print(*versions, scenario.id, f"{now / was:.3f} times the work, {found.timing.reason}", flush=True)
    print(f"correlation of the logarithms, in {len(pairs)} pairs: {stats.pearsonr(*np.log(pairs).T)[0]:.2f}")


def gate(launcher: Launcher) -> None:
    """The planted work takes 3% of the step's time on one rank, by the clock: as a bare loop, or as small operators."""
    scenarios, counts = select(None, [SCENARIOS]), Counter[str]()
    a_round = min(timeit.repeat("for _ in range(10_000): pass", number=1, repeat=20)) / 10_000
    an_operator = min(timeit.repeat(lambda: torch.ones(4), number=1000, repeat=20)) / 1000
    with tempfile.TemporaryDirectory() as folder:
        copy = planting.Copy(Path(folder, "copy"))
        with (
            open_target(launcher, specs.resolve(PINNED, None)) as base,
            open_target(launcher, copy.tree) as head,
        ):
            sound = {one.id: contrast(one, base, head).base for one in scenarios}

            def rises(scenario: Scenario) -> bool:
                was = sound[scenario.id]
                changes = compare_records(was, was.replace(metrics=metered(scenario, head)))
                return any(change.measure == "step_work" and change.direction == "worse" for change in changes)

            alike = scenarios * (_ALIKE // len(scenarios))
            counts["false alarms"] = sum(scheduling.side_by_side(rises, alike, launcher.hardware.cores))
            for scenario in scenarios:
                copy.turn_on()
                extra = _SHARE * statistics.median(time_launch(scenario.replace(ranks=1), base))
                for way, amounts in (
                    ("loop", (round(extra / a_round), 0)),
                    ("operators", (0, round(extra / an_operator))),
                ):
                    copy.turn_on(("busier", *amounts))
                    counts[f"found, {way}"] += rises(scenario)
    print(dict(counts), f"of {len(alike)} comparisons with itself, and {len(scenarios)} of each way")


if __name__ == "__main__":
    with open_launcher(Settings(device="cpu")) as opened:
        for part in (fit, releases, gate):
            if part.__name__ in sys.argv or not sys.argv[1:]:
                part(opened)
