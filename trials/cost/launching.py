"""A job and a whole record from a warm parent, against one cold launch."""

import shutil
from statistics import median

from dsparity.runner import measure as runner
from dsparity.runner.jobs import BASELINE
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.versions import specs
from trials.cost import cold
from trials.cost.row import Row, seconds

_SCENARIO = "zero/stage2-fp32-mlp-torch-adam"
_JOB_GAIN, _RECORD_GAIN = 15, 2


def record_seconds(scenario: Scenario, target: Target, *, timed: bool = True) -> float:
    """A launcher keeps plain PyTorch's launches, and this record must pay for its own."""

    def whole_record() -> None:
        record = runner.measure(scenario, target, timed=timed)
        assert record.status == "pass", record.reason

    shutil.rmtree(target.launcher.parent.scratch / BASELINE, ignore_errors=True)
    return seconds(whole_record)


def measure(reduced: bool) -> list[Row]:
    scenario = catalogue()[_SCENARIO]
    colds, jobs, records = [], [], []
    with open_launcher(Settings()) as launcher, open_target(launcher, specs.resolve(None, None)) as target:
        for _ in range(1 if reduced else 5):
            colds.append(seconds(lambda: cold.launch("job", scenario, target)))
            jobs += [seconds(lambda: runner.time_launch(scenario, target)) for _ in range(3)]
            records.append(record_seconds(scenario, target))

    def row(what: str, times: list[float], target: int) -> Row:
        gain = median(colds) / median(times)
        measured = f"{gain:.1f}x ({median(times):.2f} s, {median(colds):.1f} s)"
        return Row(f"{what}, against a cold `torchrun`", f"at least {target}x cheaper", measured, gain >= target)

    return [row("a small 2-rank job", jobs, _JOB_GAIN), row("a small scenario's whole record", records, _RECORD_GAIN)]
