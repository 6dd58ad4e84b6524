"""`make watch-trials`. Words on the command line choose among its parts: quiet, late, exam and cost."""

import itertools
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.versions import specs
from dsparity.watcher.joining import EVERY
from dsparity.watcher.report import Report
from trials import PINNED, planting
from trials.exam import bugs, faults
from trials.watch import job

_LONG, _TRAINER = "trials.watch.trainings:long", "trials.watch.trainings:under_the_trainer"
_MODEL = "openai-community/gpt2"
#: By the reasons that the exam gives them: those that crash, hang, cost more, or lack a feature or an option's effect.
_NOT_OF_NUMBERS = re.compile(
    r"crash|\bhang|leak|AssertionError|gathered at once|reduce-scatters|did( nothing|$)|"
    r"is gone|is offloaded|reports the"
)


def quiet(target: Target) -> None:
    for dtype, stage in (("fp32", 1), ("bf16", 2), ("fp16", 3)):
        report = job.run(target, _LONG, steps=1000, stage=stage, dtype=dtype).report
        share = max(one.share for one in report.checked.values())
        print(f"{dtype}, stage {stage}: {report.summary}; at most {share:.2f} of a gradient's bound was used")


def late(faulty: Target, copy: planting.Copy) -> None:
    """Just after a checked step, which is the worst case."""
    copy.turn_on(("negated_from", 501))
    report = job.run(faulty, _LONG, every=EVERY, steps=500 + EVERY, stage=2, dtype="fp32").report
    print(f"planted from step 501: {report.summary}")


def exam(target: Target, faulty: Target, copy: planting.Copy) -> None:
    """A case counts as found if it has a finding that the same scenario lacks on sound code."""
    planted = [one for one in faults.PLANTED if not (one.relative or _NOT_OF_NUMBERS.search(one.reason))]
    sound = {name: job.run_scenario(target, catalogue()[name]) for name in {one.scenario for one in planted}}
    if errors := [error for report in sound.values() for error in report.remarks("error")]:
        sys.exit(f"a sound run did not end: {errors[0]}")
    found = []
    for one in planted:
        copy.turn_on(one.fault)
        found.append(_is_found(one.about, job.run_scenario(faulty, catalogue()[one.scenario]), sound[one.scenario]))
    print(f"planted faults: {sum(found)} of {len(found)}")
    alarms = [name for name, report in sound.items() if not all(report.defects[one] for one in report.findings)]
    print(f"with no fault planted, findings of no known defect: {len(alarms)} of {len(sound)}", *alarms)
    shipped = [one for one in bugs.SHIPPED if not (one.relative or _NOT_OF_NUMBERS.search(one.reason))]
    found = []
    for release, own in itertools.groupby(sorted(shipped, key=lambda one: one.bad), lambda one: one.bad):
        with open_target(target.launcher, specs.resolve(release, None)) as bad:
            for bug in own:
                scenario = catalogue()[bug.scenario]
                found.append(_is_found(bug.about, job.run_scenario(bad, scenario), job.run_scenario(target, scenario)))
    print(f"shipped bugs: {sum(found)} of {len(found)}")


def cost(target: Target) -> None:
    """In CPU time, of the steps of one run, since a busy machine makes the wall clock and other runs incomparable."""
    from huggingface_hub import snapshot_download

    snapshot_download(_MODEL, allow_patterns=["config.json", "model.safetensors"])
    for width in (None, 160):
        options: dict[str, Any] = {"name": _MODEL, "width": width, "rows": 2, "length": 128}
        outcome = job.run(target, _TRAINER, every=EVERY, steps=11, **options)
        watched, plain = outcome.values[0], job.run(target, _TRAINER, every=None, steps=11, **options).values[0]
        checked = outcome.report.steps(1)
        (seconds, own), (other_seconds, other_own) = (
            [statistics.median(watched[key][step - 1] for step in steps) for key in ("seconds", "watching")]
            for steps in (checked[1:], set(range(1, 12)) - set(checked))
        )
        bare = other_seconds - other_own
        print(
            f"{watched['parameters'] / 1e6:.0f}M parameters: {outcome.report.status}. "
            f"A step takes {other_seconds:.2f} s and a checked one {seconds:.2f} s. "
            f"The watch's own code adds {other_own / bare:.3%} and {own / bare:.1%}, "
            f"so {(other_own + own / EVERY) / bare:.2%} at one in {EVERY}. "
            f"Peak memory: {watched['peak'] / 2**20:.0f} MiB, and {plain['peak'] / 2**20:.0f} unwatched"
        )


def _is_found(about: str, report: Report, sound: Report) -> bool:
    usual = {(one.quantity, one.symptom, one.factor and round(one.factor, 4)) for one in sound.findings}
    new = [
        one for one in report.findings if (one.quantity, one.symptom, one.factor and round(one.factor, 4)) not in usual
    ]
    print(f"{'found ' if new else 'MISSED'}  {about:40}{(new[0].message if new else report.summary)[:150]}", flush=True)
    return bool(new)


def main(words: list[str]) -> None:
    with open_launcher(Settings(device="cpu")) as launcher, tempfile.TemporaryDirectory() as folder:
        copy = planting.Copy(Path(folder, "DeepSpeed"))
        with open_target(launcher, specs.resolve(PINNED, None)) as target, open_target(launcher, copy.tree) as faulty:
            parts: dict[str, Callable[[], None]] = {
                "quiet": lambda: quiet(target),
                "late": lambda: late(faulty, copy),
                "exam": lambda: exam(target, faulty, copy),
                "cost": lambda: cost(target),
            }
            if unknown := set(words) - parts.keys():
                sys.exit(f"there is no part {unknown.pop()}: choose among {', '.join(parts)}")
            for name in words or parts:
                parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
