"""A finding as a program that needs no dsparity, and a trial of that program."""

import ast
import json
import re
import runpy
from pathlib import Path
from typing import Any

from dsparity.catalogue.draws import Draw
from dsparity.hunt.folding import folded
from dsparity.hunt.notebook import Finding
from dsparity.parity.expectations import optimizer_of
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.processes.job import Failure, Process
from dsparity.runner.launcher import Target
from dsparity.schemas.models import Blocks, Llama
from dsparity.schemas.training import Training
from dsparity.storage.files import write_whole
from dsparity.training import models
from dsparity.training.features.registry import Features

FILE = "repro.py"
_IMPORTS = (
    *("collections", "contextlib", "copy", "functools", "math", "os", "sys", "tempfile", "types"),
    *("deepspeed", "torch", "torch.distributed as dist", "torch.nn.functional as F"),
)
#: The traits that `program.txt` does not have.
_UNWRITTEN = {"experts", "reflow", "earlier-engine", "output-backward", "tiled-linear", "without-plan"}
_UNWRITTEN |= {"reshaped", "restaged", "offloaded-later", "universal-warm-start", "offload-some-states"}
#: With so large an epsilon Adam's step follows the gradient's size, so that a wrong gradient shows in the update.
_EPSILON = 0.01


def confirm(finding: Finding, control: Draw | None, target: Target, folder: Path) -> Finding:
    """Writes its script into the folder. `control` is a training much like it, which passed."""
    if not has_script(finding.draw):
        return finding
    failure = _run(finding.draw, finding.fault.message, target, folder / FILE)
    if failure is None:
        return finding.replace(confirmed=False, output="it passes")
    lines = [line for line in failure.detail.splitlines() if re.match(r"[\w.]*(Error|Exception)\b", line)]
    output = lines[-1] if lines and failure.cause == "exception" else failure.message
    raises = finding.fault.symptom == "exception"
    alike = f"{finding.fault.exception}" in output if raises else finding.fault.stops != (" is off by " in output)
    if alike and not raises and control and has_script(control):
        with target.launcher.parent.folder() as scratch:
            alike = _run(control, "", target, scratch / FILE) is None
    return finding.replace(confirmed=alike, output=output[:300])


def has_script(draw: Draw) -> bool:
    training = draw.scenario("hunt/draw").workload
    assert isinstance(training, Training)
    own_loop = training.loop == "deepspeed" and not (training.pipeline or training.sequence)
    return own_loop and _UNWRITTEN.isdisjoint(draw.traits)


def write(payload: dict[str, Any]) -> None:
    """The entry of a process with torch, which some schedules need."""
    write_whole(Path(payload["file"]), source(Draw.model_validate(payload["draw"]), payload["fault"]))


def execute(file: str) -> None:
    """The entry of a process that has imported the DeepSpeed under test."""
    runpy.run_path(file, run_name="__main__")


def source(draw: Draw, fault: str) -> str:
    training = draw.scenario("hunt/draw").workload
    assert isinstance(training, Training)
    spec = training.optimizer
    if "eps" in algorithm_of(spec).arguments or spec.rule == "torch":
        spec = spec.replace(eps=_EPSILON, params=spec.params | ({"eps": _EPSILON} if spec.rule == "torch" else {}))
    training = training.replace(optimizer=spec)
    algorithm, features = algorithm_of(spec), Features(training)
    judged = spec.rule not in ("muon", "zenflow")
    name, arguments = (algorithm.config_type, algorithm.arguments) if judged else ("SGD", {"lr": 0})
    text = f"{', '.join(draw.words)}.\n\nThe same training runs in plain PyTorch beside it. dsparity saw: {fault}\n"
    head = [
        repr(text[0].upper() + text[1:]),
        *(f"import {name}" for name in _IMPORTS),
        "from deepspeed import utils\nfrom torch import nn\nfrom torch.utils.checkpoint import checkpoint",
        f"CONFIG = {features.config(draw.ranks)!r}",
        f"OPTIMIZER = functools.partial(torch.optim.{name}, **{arguments!r})",
        f"RATES = {_rates(features)!r}",
        f"TOUCHED = {json.dumps({'blocks.0.up.weight': 2.0, 'blocks.5.down.weight': -0.5})}",
        f"TOLERANCE = {_tolerance(training, draw)}",
    ]
    constants = _constants(features, draw.ranks, judged)
    if not _rates(features):
        constants["RATES"] = ()
    program = Path(__file__).with_name("program.txt").read_text()
    return folded(
        "\n".join([*head, *map(_definitions, ("oddities", "layers", "blocks")), program]), draw.traits, constants
    )


def _run(draw: Draw, fault: str, target: Target, file: Path) -> Failure | None:
    assert not isinstance(target.parent, Failure)
    payload: Any = {"draw": draw.model_dump(mode="json"), "fault": fault, "file": str(file.absolute())}
    seconds = target.launcher.settings.deadline(draw.scenario("hunt/draw"))
    written = target.launcher.parent.run([Process(name="the script", entry=f"{__name__}:write", payload=payload)], 120)
    process = Process(name="the script", entry=f"{__name__}:execute", payload=payload["file"])
    return written.failure or target.parent.run([process], 2 * seconds).failure


def _tolerance(training: Training, draw: Draw) -> float:
    rounds = training.precision.compute != "fp32" or training.precision.communication or "bf16-base" in draw.traits
    return (0.02 if isinstance(training.model, Llama) else 0.2) if rounds else 0.002


def _constants(features: Features, ranks: int, judged: bool) -> dict[str, Any]:
    training, model = features.training, features.training.model
    *earlier, last = features.segments()
    segments = [*earlier, last.replace(last=features.course.early)]
    marks = training.experts and training.optimizer.source == "torch" and training.stage in (1, 2)
    found: dict[str, Any] = {
        "ACCUMULATION": training.accumulation,
        "RATE": training.optimizer.lr,
        "MOMENTS": algorithm_of(training.optimizer).moments,
        "PASSED_IN": training.optimizer.source == "torch",
        "LAUNCHES": [(ranks + one.extra_ranks, [step for step in one.steps if step]) for one in segments],
        "RESUMES": len(segments) > 1,
        "UNIVERSAL": training.resume not in (None, "checkpoint"),
        "SHARING": features.mesh.replica_ranks,
        "MASTERS": training.precision.weights != "fp32",
        "STEPS_EACH_TIME": all(feature.steps_each_micro_batch for feature in features),
        "MARKS_EXPERTS": marks and {"moe": True, "name": f"ep_size_{features.mesh.size('expert')}"},
        "COMPARES_WEIGHTS": judged and isinstance(model, Blocks),
        "TRANSFORMERS": None,
        **{"MIXED_AFTER": (), "mixtures": ()},
    }
    if isinstance(model, Llama):
        from dsparity.training.models import llama

        shape = (training.accumulation, model.batch, model.length)
        return found | {"TRANSFORMERS": llama.settings(model), "TOKENS": shape}
    names = ("sizes", "depth", "batch", "length", "experts", "oddities", "unusual_layers", "last_irregular_step")
    return found | {f"spec.{name}": getattr(model, name) for name in names} | {"imbalance": 0, "self.mixtures": ()}


def _rates(features: Features) -> list[list[dict[str, Any]]]:
    """By group and step, what the reference takes the schedule to give."""
    training = features.training
    if not (training.schedule or "rates-by-hand" in training.loop_options):
        return []
    names = ("weight", "bias", ".5.weight") if "groups" in training.loop_options else ("weight",)
    specs = [
        [optimizer_of(features, training.optimizer, name, done) for done in range(features.course.early)]
        for name in names
    ]
    wanted = {"lr", "betas", "momentum"} & algorithm_of(training.optimizer).arguments.keys()
    return [[{key: algorithm_of(spec).arguments[key] for key in sorted(wanted)} for spec in own] for own in specs]


def _definitions(module: str) -> str:
    """Of one of the built-in model's files, which are plain PyTorch."""
    body = ast.parse(Path(models.__file__).with_name(f"{module}.py").read_text()).body[1:]
    return "\n".join(ast.unparse(node) for node in body if not isinstance(node, ast.Import | ast.ImportFrom))
