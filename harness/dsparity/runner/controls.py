"""Whose fault a failure is, where the Trainer, Accelerate or PEFT had a hand in the training."""

import itertools
import math
from collections.abc import Callable

from dsparity.schemas.evidence import Culprit
from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.training import Optimizer, Precision, Training
from dsparity.schemas.user_models import UserModel
from dsparity.training.features.registry import Features
from dsparity.verdicts.derivation import derived

#: By loop, those that run it without DeepSpeed. Each has one package less than the one before it.
_WITHOUT_DEEPSPEED = {
    "trainer": ("trainer-alone", "accelerate-alone", "ddp"),
    "accelerate": ("accelerate-alone", "ddp"),
    "deepspeed": ("ddp",),
}
#: By how much of their size two errors may differ, beyond rounding, and be one fault's.
_LEEWAY = 0.1


def with_culprit(record: Record, training: Training, judge: Callable[[str, Training], Record]) -> Record:
    """`judge` takes words for the user and a training, and gives its verdict."""
    has_adapters = isinstance(training.model, UserModel) and training.model.has_adapters
    is_driven = training.loop in ("trainer", "accelerate")
    faults = [fault for fault in record.faults if fault.kind in ("numbers", "nan", "crash", "hang")]
    if record.status != "fail" or not faults or not (is_driven or (has_adapters and training.loop == "deepspeed")):
        return record

    loops = _WITHOUT_DEEPSPEED[training.loop]
    controls = (judge("without DeepSpeed", _without_deepspeed(training, loop)) for loop in loops)
    first = next(controls)
    failing = list(itertools.takewhile(lambda one: _fails_alike(faults, one), itertools.chain([first], controls)))
    own = judge("in the engine's own loop", _in_own_loop(training)) if is_driven else None
    evidence = record.evidence
    if failing and (own is None or own.status == "pass"):
        package, part = {
            "trainer-alone": (f"transformers {record.provenance.stack.transformers}", "the Trainer"),
            "accelerate-alone": ("Accelerate", "Accelerate"),
            "ddp": ("PEFT", "the PEFT model") if has_adapters else ("the model", "the model"),
        }[loops[len(failing) - 1]]
        culprit = Culprit(package=package, seen=f"{part} does this with no DeepSpeed at all ({_telling(failing[-1])})")
        evidence = evidence.replace(culprit=culprit)
    tried = {"without DeepSpeed": None if evidence.culprit else first, "in DeepSpeed's own loop": own}
    notes = (f"{where}, this training {_outcome(one)}" for where, one in tried.items() if one)
    return derived(record.replace(evidence=evidence.replace(notes=(*evidence.notes, *notes))))


def _without_deepspeed(training: Training, loop: str) -> Training:
    """In fp32, where a fault's figures are sharpest, and with the Trainer's AdamW."""
    plain, model, spec = Features(training).baseline(), training.model, training.optimizer
    if isinstance(model, UserModel):
        model = model.replace(dtypes={}, trains_in_16_bits=False)
    usual = Optimizer(source="torch", lr=spec.lr, betas=spec.betas, eps=spec.eps, weight_decay=spec.weight_decay)
    options = () if loop == "ddp" else ("evaluation", "short-accumulation")
    is_trainers = plain.schedule and plain.schedule.type == "transformers"
    return plain.replace(
        model=model,
        loop=loop,
        precision=Precision(),
        optimizer=usual if spec.rule == usual.rule else Optimizer(source="torch"),
        schedule=plain.schedule if is_trainers and loop == "trainer-alone" else None,
        loop_options=(*plain.loop_options, *(one for one in training.loop_options if one in options)),
    )


def _in_own_loop(training: Training) -> Training:
    options = tuple(one for one in training.loop_options if one != "short-accumulation")
    return training.replace(loop="deepspeed", loop_options=options)


def _fails_alike(faults: list[Fault], control: Record) -> bool:
    """It must be wrong in all that the run was wrong in, and at first by as much."""
    first = faults[0]
    if first.stops:  # which, without DeepSpeed, is an error
        ending = f"{first.exception}: {first.error}" if first.exception else f"{first.kind}: "
        return control.status == "error" and ending in control.reason
    if not {_subject(one) for one in faults} <= {_subject(one) for one in control.faults}:
        return False
    if not (first.size and first.excess):
        return True
    allowed = first.size / first.excess + _LEEWAY * first.size
    sizes = (one.size for one in control.faults if one.size and _subject(one) == _subject(first))
    return any(abs(size - first.size) <= allowed for size in sizes)


def _subject(fault: Fault) -> tuple[str, str]:
    """Clipping decides whether a wrong gradient shows in itself or in its norm."""
    return fault.kind, (fault.quantity or fault.symptom).partition(" ")[0]


def _telling(control: Record) -> str:
    """A factor says the most, unless clipping has changed it."""
    size = (control.faults[0].size if control.faults else None) or 0.0
    for fault in sorted(control.faults, key=lambda one: one.step or 0):
        if fault.symptom.startswith("scaled") and fault.factor and math.isclose(fault.size or 0.0, size, rel_tol=1e-3):
            return f"in step {fault.step}, the {fault.quantity} is {fault.factor:.4g} times plain PyTorch's"
    return control.reason


def _outcome(control: Record) -> str:
    words = {"pass": "passes", "fail": "fails too", "known": "fails too"}.get(control.status, "has no verdict")
    return words if control.status == "pass" else f"{words}: {control.reason}"
