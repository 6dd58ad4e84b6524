"""A job and a whole record from a warm parent, against one cold launch."""

import shutil
from statistics import median

from dsparity.catalogue.selection import catalogue
from dsparity.runner import measure as runner
from dsparity.runner.station import Settings, mount, open_station
from dsparity.subject import specs
from trials.cost import cold
from trials.cost.row import Row, seconds

_SCENARIO = "zero/stage2-fp32-mlp-torch-adam"
_JOB_GAIN, _RECORD_GAIN = 15, 2


def measure(reduced: bool) -> list[Row]:
    scenario = catalogue()[_SCENARIO]
    colds, jobs, records = [], [], []
    with open_station(Settings()) as station, mount(station, specs.resolve(None, None)) as rig:

        def whole_record() -> None:
            record = runner.measure(scenario, rig)
            assert record.status == "pass", record.reason

        for _ in range(1 if reduced else 5):
            colds.append(seconds(lambda: cold.launch("job", scenario, rig)))
            jobs += [seconds(lambda: runner.time_launch(scenario, rig)) for _ in range(3)]
            # A station keeps plain PyTorch's launches, and this record must pay for its own.
            shutil.rmtree(station.parent.scratch / "plain", ignore_errors=True)
            records.append(seconds(whole_record))

    def row(what: str, times: list[float], target: int) -> Row:
        gain = median(colds) / median(times)
        measured = f"{gain:.1f}x ({median(times):.2f} s, {median(colds):.1f} s)"
        return Row(f"{what}, against a cold `torchrun`", f"at least {target}x cheaper", measured, gain >= target)

    return [row("a small 2-rank job", jobs, _JOB_GAIN), row("a small scenario's whole record", records, _RECORD_GAIN)]
