"""The Muon optimizers that DeepSpeed ships for use without its engine."""

import importlib
from collections.abc import Callable

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn

from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.optimizers.muon.in_torch import Momentum
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.training import Optimizer
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import seeding
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks

_FILE = "runtime/zero/muon/original_muon.py"
_MOMENTUM = 0.875
_SPEC = Optimizer(lr=0.02, params={"momentum": _MOMENTUM})
#: The ranks share the matrices out, and do not divide their number.
_MATRICES = {f"matrix {number}": (8, 24) for number in range(3)}
_STEPS = 3


class MuonClass(ProbeWork):
    """Every rank has the same gradients, as after DDP's all-reduce."""

    def __init__(self, context: Context, name: str) -> None:
        marks.require_name(context.tree, _FILE, name)
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        torch._dynamo.config.disable = True  # compiling the iteration would take half a minute
        self._context, self._done, with_adam = context, 0, name.endswith("Adam")
        shapes = _MATRICES | ({"vector": (24,)} if with_adam else {})
        self._weights = {key: nn.Parameter(self._drawn(key, torch.Size(shape))) for key, shape in shapes.items()}
        matrices, shared = (
            [self._weights[key] for key in _MATRICES],
            {"lr": _SPEC.lr, "weight_decay": _SPEC.weight_decay},
        )
        kind = getattr(importlib.import_module(f"deepspeed.{_FILE.removesuffix('.py').replace('/', '.')}"), name)
        if with_adam:
            rest = {"params": [self._weights["vector"]], "use_muon": False, "betas": _SPEC.betas, "eps": _SPEC.eps}
            self._optimizer = kind(
                [{"params": matrices, "use_muon": True, "momentum": _MOMENTUM} | shared, rest | shared]
            )
        else:
            self._optimizer = kind(matrices, momentum=_MOMENTUM, **shared)

    def next_step(self) -> Callable[[], object]:
        self._done += 1
        for name, weight in self._weights.items():
            weight.grad = self._gradient(name)
        return self._optimizer.step

    def check(self, checker: Checker) -> list[Claim]:
        plain = {
            name: [_plain(name, one, dtype) for dtype in (None, torch.float32)] for name, one in self._weights.items()
        }
        for step in range(1, _STEPS + 1):
            before = {name: weight.detach().double() for name, weight in self._weights.items()}
            self.next_step()()
            for name, weight in self._weights.items():
                exact, rounded = (update(before[name], self._gradient(name)) for update in plain[name])
                triple = Triple(
                    weight.detach().double() - before[name], exact, rounded, FP32_ROUNDOFF * before[name].norm().item()
                )
                checker.compare("update", {name: triple}, FP32_ROUNDOFF, step=step)
        return []

    def _gradient(self, name: str) -> Tensor:
        return self._drawn(f"{name}, step {self._done}", self._weights[name].shape)

    def _drawn(self, name: str, shape: torch.Size) -> Tensor:
        return seeding.seeded_weight(name, shape, self._context.seed).to(self._context.group.device)


def _plain(name: str, weight: Tensor, rounding: torch.dtype | None) -> Callable[[Tensor, Tensor], Tensor]:
    """Gives each step's update of a weight, for a gradient."""
    if name in _MATRICES:
        momentum = Momentum(rounding)
        return lambda weight, gradient: momentum.update(_SPEC, weight, gradient, weight)
    own = nn.Parameter(weight.detach().to(rounding or torch.float64, copy=True))
    adam = torch.optim.AdamW([own], _SPEC.lr, _SPEC.betas, _SPEC.eps, _SPEC.weight_decay)

    def update(weight: Tensor, gradient: Tensor) -> Tensor:
        own.data, own.grad = weight.to(own, copy=True), gradient.to(own)
        adam.step()
        return own.detach().double() - weight

    return update
