"""The judging of a module whose sequence is split among the ranks, against the same module on one device."""

import abc
import contextlib
import copy
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from dsparity.meters import dispatcher
from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.replay import StayInFloat64
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import seeding
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import marks


def exported(context: Context, name: str) -> Any:
    """What `deepspeed.sequence` exports under this name."""
    marks.require_name(context.tree, "sequence/__init__.py", name)
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
    return getattr(importlib.import_module("deepspeed.sequence"), name)


@dataclass(frozen=True)
class _Pass:
    output: Tensor
    gradients: dict[str, Tensor]


class ShardedWork(ProbeWork):
    """The model holds its inputs as parameters in `inputs`, so that their gradients are judged with the weights'.

    Every rank's loss covers its own positions, and gradients are summed over the ranks, as an engine sums them.
    """

    #: How many leading positions every rank holds a copy of.
    replicated = 0
    #: Whether the result depends on tokens that another rank holds.
    exchanges = True

    def __init__(self, context: Context, model: nn.Module, backward: bool) -> None:
        self.context, self._backward = context, backward
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name.startswith("inputs."):
                    parameter.copy_(self._noise(name, parameter.shape))
                else:
                    parameter.copy_(seeding.seeded_weight(name, parameter.shape, context.seed))
        self._plain = model.to(context.group.device)
        #: The copy that DeepSpeed wraps.
        self.model: Any = copy.deepcopy(self._plain)
        self._parameters = _trained(self.model)

    @abc.abstractmethod
    def whole(self, model: Any, cut: bool) -> Tensor:
        """The output on one device, by plain PyTorch. `cut` detaches the tokens that the ranks would exchange."""

    @abc.abstractmethod
    def shard(self) -> Tensor:
        """This rank's output, by DeepSpeed."""

    @abc.abstractmethod
    def positions(self, length: int) -> Sequence[int]:
        """Which positions of the whole output this rank holds. One past the end is padding."""

    def next_step(self) -> Callable[[], object]:
        self.model.zero_grad()

        def step() -> None:
            with torch.set_grad_enabled(self._backward):
                output = self.shard()
            if output.requires_grad:
                output.backward(torch.ones_like(output))

        return step

    def check(self, checker: Checker) -> list[Claim]:
        with dispatcher.counting() as collectives, torch.set_grad_enabled(self._backward):
            output = self.shard()
        reference, yardstick = self._replay(torch.float64), self._replay(torch.float32)
        expected = self._share(reference.output)
        name = f"rank {self.context.group.rank}'s shard"
        checker.compare("output", {name: Triple(output, expected, self._share(yardstick.output))}, FP32_ROUNDOFF)
        if self._backward and not self.context.group.any(output.shape != expected.shape):
            self._judge_backward(checker, output, reference, yardstick)

        if self.context.group.size == 1:
            return []
        held, length = output.shape[1], reference.output.shape[1]
        claims = [Claim.of("a rank's shard is shorter than the sequence", held < length, f"{held} of {length}")]
        if self.exchanges:
            seen = {f"{one.operation} of {one.dtype}" for one in collectives}
            claims.append(Claim.of("the ranks all-gather their tokens", "all_gather of fp32" in seen, seen or "none"))
        return claims

    def _judge_backward(self, checker: Checker, output: Tensor, reference: _Pass, yardstick: _Pass) -> None:
        cotangent = self._noise("cotangent", reference.output.shape)
        cotangent[:, : self.replicated] /= self.context.group.size
        if output.requires_grad:
            output.backward(self._share(cotangent))
        actual = {name: self._summed(parameter) for name, parameter in self._parameters.items()}

        # The label is given only if the cut accounts for every gradient, so that it can hide no other fault.
        trial = Checker()
        cut = self._replay(torch.float64, cut=True), self._replay(torch.float32, cut=True)
        trial.compare("gradient", _triples(actual, *cut), FP32_ROUNDOFF)
        label = "" if trial.judgement().faults else ", cut at the all-gather,"
        triples = {f"{name}{label}": triple for name, triple in _triples(actual, reference, yardstick).items()}
        checker.compare("gradient", triples, FP32_ROUNDOFF)

    def _replay(self, dtype: torch.dtype, cut: bool = False) -> _Pass:
        model = copy.deepcopy(self._plain).to(dtype)
        with StayInFloat64() if dtype == torch.float64 else contextlib.nullcontext():
            output = self.whole(model, cut)
        if self._backward and output.requires_grad:
            output.backward(self._noise("cotangent", output.shape).to(dtype))
        return _Pass(output.detach(), {name: _gradient(parameter) for name, parameter in _trained(model).items()})

    def _share(self, whole_BSH: Tensor) -> Tensor:
        positions = list(self.positions(whole_BSH.shape[1]))
        return F.pad(whole_BSH, (0, 0, 0, max(positions[-1] + 1 - whole_BSH.shape[1], 0)))[:, positions]

    def _summed(self, parameter: Tensor) -> Tensor:
        total = _gradient(parameter).to("cpu", torch.float64)
        dist.all_reduce(total, group=self.context.group.side)
        return total

    def _noise(self, name: str, shape: torch.Size) -> Tensor:
        return torch.randn(shape, generator=seeding.generator(self.context.seed, name)).to(self.context.group.device)


def _trained(model: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def _gradient(parameter: Tensor) -> Tensor:
    """A gradient that never came counts as zero, so that it shows in the max diff."""
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


def _triples(actual: dict[str, Tensor], reference: _Pass, yardstick: _Pass) -> dict[str, Triple]:
    return {name: Triple(actual[name], reference.gradients[name], yardstick.gradients[name]) for name in actual}
