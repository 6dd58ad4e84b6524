"""What must hold of a run's state exactly, whatever the gradients were."""

import torch
from torch import Tensor

from dsparity.parity.rule import Ledger
from dsparity.parity.snapshot import Snapshot
from dsparity.records.training import Training


def check_shapes(ledger: Ledger, step: int, snapshot: Snapshot, seeded: dict[str, Tensor]) -> bool:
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
                ledger.fault(message, step=step, quantity=quantity, tensor=name)
                return False
    return True


def check_start(ledger: Ledger, start: Snapshot, seeded: dict[str, Tensor]) -> None:
    for name, given in seeded.items():
        if not torch.equal(start.weights[name].to(given.dtype), given):
            ledger.fault("is not what the model was given", step=0, quantity="weight", tensor=name)
        elif not torch.equal(start.masters[name].double(), given.double()):
            ledger.fault("has moved before the first step", step=0, quantity="master weight", tensor=name)
    check_weights(ledger, 0, start)


def check_weights(ledger: Ledger, step: int, snapshot: Snapshot) -> None:
    for name, weight in snapshot.weights.items():
        if not torch.isfinite(weight).all():
            ledger.fault("has NaN or inf", kind="nan", step=step, quantity="weight", tensor=name)
        elif not torch.equal(snapshot.masters[name].to(weight.dtype), weight):
            ledger.fault("is not its master weight, rounded", step=step, quantity="working weight", tensor=name)
        for rank, view in enumerate(snapshot.ranks):
            if view.checksums[name] != snapshot.ranks[0].checksums[name]:
                ledger.fault(f"on rank {rank} differs from rank 0's", step=step, quantity="weight", tensor=name)


def check_loss_scale(
    ledger: Ledger, training: Training, step: int, before: Snapshot, after: Snapshot, skipped: bool
) -> None:
    """The ranks agree on it. It may halve after an overflow, and double after a window without one."""
    was, scales = before.ranks[0].loss_scale, [view.loss_scale for view in after.ranks]
    if was is None:
        return
    if len(set(scales)) > 1:
        ledger.fault(f"the ranks are out of step: their loss scales are {scales}", step=step)
        return
    window, floor = (training.settings.get(f"fp16.{key}") for key in ("loss_scale_window", "min_loss_scale"))
    if training.settings.get("fp16.loss_scale"):
        allowed = {was}
    elif skipped:
        halved = max(was / 2, floor if isinstance(floor, int | float) else 1)
        allowed = {halved} if training.settings.get("fp16.hysteresis") == 1 else {halved, was}
    else:
        allowed = {was, 2 * was} if isinstance(window, int) and window <= step else {was}
    if scales[0] not in allowed:
        which = "a skipped" if skipped else "an applied"
        ledger.fault(f"the loss scale went from {was:g} to {scales[0]:g} in {which} step", step=step)


def is_unchanged(before: Snapshot, after: Snapshot, name: str) -> bool:
    zero = torch.zeros_like(after.masters[name])
    moments = (snapshot.first.get(name, zero).double() for snapshot in (before, after))
    return torch.equal(before.masters[name], after.masters[name]) and torch.equal(*moments)
