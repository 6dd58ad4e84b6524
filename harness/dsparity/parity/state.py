"""What must hold of a run's state exactly, whatever the gradients were."""

import torch
from torch import Tensor

from dsparity.parity.rule import Checker
from dsparity.parity.snapshot import Snapshot


def check_shapes(checker: Checker, step: int, snapshot: Snapshot, seeded: dict[str, Tensor]) -> bool:
    parts = {
        "weight": snapshot.weights,
        "master weight": snapshot.masters,
        "first moment": snapshot.first,
        "second moment": snapshot.second,
    }
    for quantity, tensors in parts.items():
        for name, tensor in tensors.items():
            if tensor.shape != (shape := seeded[name].shape):
                message = f"has shape {tuple(tensor.shape)}, not {tuple(shape)}"
                checker.fault("shape", message, step=step, quantity=quantity, tensor=name)
                return False
    return True


def check_start(checker: Checker, start: Snapshot, seeded: dict[str, Tensor]) -> None:
    """Only rank 0 was given these, so this also shows that the engine broadcast them."""
    check_weights(checker, 0, start)
    for name, given in seeded.items():
        for symptom, quantity, found, words in (
            ("not-as-given", "weight", start.weights[name].to(given.dtype), "is not what rank 0's model was given"),
            ("moved-early", "master weight", start.masters[name], "has moved before the first step"),
        ):
            if distance := (found.double() - given.double()).norm().nan_to_num(1e30, 1e30).item():
                size = distance / (given.double().norm().item() or 1.0)
                checker.fault(symptom, words, step=0, quantity=quantity, tensor=name, size=size)
                break


def check_weights(checker: Checker, step: int, snapshot: Snapshot) -> None:
    for name, weight in snapshot.weights.items():
        if not torch.isfinite(weight).all():
            checker.fault("not-finite", "has NaN or inf", "nan", step=step, quantity="weight", tensor=name)
        elif not torch.equal(snapshot.masters[name].to(weight.dtype), weight):
            checker.fault(
                "stale", "is not its master weight, rounded", step=step, quantity="working weight", tensor=name
            )
        for rank, view in enumerate(snapshot.ranks):
            if view.checksums[name] != snapshot.ranks[0].checksums[name]:
                words = f"on rank {rank} differs from rank 0's"
                checker.fault("ranks-differ", words, rank=rank, step=step, quantity="weight", tensor=name)


def is_unchanged(before: Snapshot, after: Snapshot, name: str) -> bool:
    zero = torch.zeros_like(after.masters[name])
    pairs = ((before.masters, after.masters), (before.first, after.first), (before.second, after.second))
    return all(torch.equal(was.get(name, zero).double(), now.get(name, zero).double()) for was, now in pairs)


def check_counts(checker: Checker, step: int, snapshot: Snapshot, skipped: int) -> None:
    """Schedules, logs and checkpoints go by the engine's count. One without a loss scale may miss a skipped step."""
    for rank, view in enumerate(snapshot.ranks):
        if view.counts and view.counts not in ((step, skipped), (step, skipped if view.loss_scale else 0)):
            words = f"is {view.counts[0]} on rank {rank}, with {view.counts[1]} skipped: not {step} with {skipped}"
            off = abs(view.counts[0] - step) + abs(view.counts[1] - skipped)
            checker.fault("miscounted", f"the engine's step count {words}", step=step, rank=rank, size=off)
            return
