"""A program of `programs.py` must move each weight as far under engines as it does in plain PyTorch."""

import itertools
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn

from dsparity.capture import engine_state
from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.life import libraries, programs
from dsparity.training.probes.probe import ProbeWork

#: Under SGD, unlike Adam, a gradient that is too large shows. So few steps do not drift apart.
_STEPS, _BATCH, _RATE = 4, 3, 0.25


class Plain(nn.Module):
    """What an engine offers, in plain PyTorch."""

    def __init__(self, model: nn.Module, accumulation: int = 1) -> None:
        super().__init__()
        self._accumulation, self._micro_steps = accumulation, 0
        self.module, self._optimizer = model, torch.optim.SGD(model.parameters(), _RATE)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs)

    def backward(self, loss: Tensor) -> None:
        (loss / self._accumulation).backward()

    def step(self) -> None:
        self._micro_steps += 1
        if self._micro_steps % self._accumulation == 0:
            self._optimizer.step()
            self._optimizer.zero_grad()

    def destroy(self) -> None: ...


class Phases(ProbeWork):
    def __init__(self, context: Context, program: str, stage: int) -> None:
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        self._context, self._program, self._stage = context, programs.PROGRAMS[program], stage
        self._engines: list[Any] = []

    def check(self, checker: Checker) -> list[Claim]:
        group = self._context.group
        start = _weights(self._drawn(torch.float64)[0])
        exact, rounded = (self._run(Plain, dtype, slice(None)) for dtype in (torch.float64, torch.float32))
        with libraries.against_deepspeed():
            found = self._run(self._engine, torch.float32, slice(group.rank, group.rank + 1))
        moves = {}
        for (rank, own), (name, first) in itertools.product(enumerate(group.gather(found)), start.items()):
            roundings = _STEPS * FP32_ROUNDOFF * first.norm().item()  # of the weight, at each update
            moves[f"{name} on rank {rank}"] = Triple(
                own[name] - first, exact[name] - first, rounded[name] - first, roundings
            )
        checker.compare("whole update", moves, FP32_ROUNDOFF)
        stages = {one.zero_optimization_stage() for one in self._engines}
        return [Claim.of(f"each engine ran stage {self._stage}", stages == {self._stage}, stages)]

    def _drawn(self, dtype: torch.dtype) -> tuple[nn.ModuleDict, Tensor]:
        """The models, and the batches by step and rank."""
        group = self._context.group
        torch.manual_seed(self._context.seed)
        models = nn.ModuleDict({name: programs.network() for name in ("first", "second")})
        batches = torch.randn(_STEPS, group.size, _BATCH, programs.WIDTH)
        return models.to(group.device, dtype), batches.to(group.device, dtype)

    def _run(self, prepare: programs.Prepare, dtype: torch.dtype, ranks: slice) -> dict[str, Tensor]:
        """The weights afterwards, from the batches of these ranks."""
        models, batches = self._drawn(dtype)
        self._program(prepare, iter(batches[:, ranks].flatten(1, 2)), *models.values())  # type: ignore[arg-type]
        return _weights(models)

    def _engine(self, model: nn.Module, accumulation: int = 1) -> Any:
        zero = {"stage": self._stage, "reduce_bucket_size": 40, "allgather_bucket_size": 40}
        zero |= {"stage3_param_persistence_threshold": 0} if self._stage == 3 else {}
        config = {"train_micro_batch_size_per_gpu": _BATCH, "gradient_clipping": 0, "zero_optimization": zero}
        config |= {"zero_allow_untested_optimizer": True, "gradient_accumulation_steps": accumulation}
        optimizer = torch.optim.SGD(model.parameters(), _RATE)
        self._engines.append(deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0])
        return self._engines[-1]


def _weights(models: nn.Module) -> dict[str, Tensor]:
    return {name: engine_state.working_weight(one).cpu().double() for name, one in models.named_parameters()}
