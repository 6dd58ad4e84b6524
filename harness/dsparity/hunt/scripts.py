"""A finding as a program that needs no dsparity, and a trial of that program."""

import re
import runpy
from pathlib import Path
from typing import Any

from dsparity.catalogue.draws import Draw
from dsparity.hunt.notebook import Finding
from dsparity.processes.job import Failure, Process
from dsparity.runner.launcher import Target
from dsparity.schemas.training import Training
from dsparity.storage.files import write_whole

FILE = "repro.py"


def confirm(finding: Finding, control: Draw | None, target: Target, folder: Path) -> Finding:
    """Writes its script into the folder. `control` is a training much like it, which passed."""
    if not has_script(finding.draw):
        return finding
    failure = tried(finding.draw, finding.fault.message, target, folder / FILE)
    if failure is None:
        return finding.replace(confirmed=False, output="it passes")
    lines = [line for line in failure.detail.splitlines() if re.match(r"[\w.]*(Error|Exception)\b", line)]
    output = lines[-1] if lines and failure.cause == "exception" else failure.message
    raises = finding.fault.symptom == "exception"
    alike = f"{finding.fault.exception}" in output if raises else finding.fault.stops != (" is off by " in output)
    if alike and not raises and control and has_script(control):
        with target.launcher.parent.folder() as scratch:
            alike = tried(control, "", target, scratch / FILE) is None
    return finding.replace(confirmed=alike, output=output[:300])


def has_script(draw: Draw) -> bool:
    training = draw.scenario("hunt/draw").workload
    assert isinstance(training, Training)
    return training.loop == "deepspeed" and not training.compiles


def write(payload: dict[str, Any]) -> None:
    """The entry of a process that has imported the DeepSpeed under test."""
    from dsparity.hunt.assembling import source

    write_whole(Path(payload["file"]), source(Draw.model_validate(payload["draw"]), payload["fault"]))


def execute(file: str) -> None:
    """Likewise."""
    runpy.run_path(file, run_name="__main__")


def written(draw: Draw, fault: str, target: Target, file: Path) -> Failure | None:
    assert not isinstance(target.parent, Failure)
    payload: Any = {"draw": draw.model_dump(mode="json"), "fault": fault, "file": str(file.absolute())}
    return target.parent.run([Process(name="the script", entry=f"{__name__}:write", payload=payload)], 120).failure


def tried(draw: Draw, fault: str, target: Target, file: Path) -> Failure | None:
    assert not isinstance(target.parent, Failure)
    process = Process(name="the script", entry=f"{__name__}:execute", payload=str(file.absolute()))
    seconds = 2 * target.launcher.settings.deadline(draw.scenario("hunt/draw"))
    return written(draw, fault, target, file) or target.parent.run([process], seconds).failure
