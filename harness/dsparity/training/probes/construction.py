"""A model that is built under `zero.Init` must start from the weights that its own code gives it, and learn."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor, nn

from dsparity.capture import engine_state
from dsparity.parity.dtypes import TORCH, roundoff
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.training import Dtype
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.models import constructions, seeding
from dsparity.training.probes.probe import ProbeWork


class Construction(ProbeWork):
    """With `engine_inside`, the engine too is made under `zero.Init`."""

    def __init__(self, context: Context, way: str, dtype: Dtype, engine_inside: bool = False) -> None:
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        self._way, self._dtype, self._device = constructions.WAYS[way], TORCH[dtype], context.group.device
        self._inputs = seeding.seeded_weight("inputs", torch.Size((4, constructions.WIDTH)), context.seed)
        zero = {"stage": 3, "reduce_bucket_size": 100, "stage3_param_persistence_threshold": 0}
        config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero, "bf16": {"enabled": dtype == "bf16"}}
        init = functools.partial(deepspeed.zero.Init, config_dict_or_path=config)
        with init() if engine_inside else contextlib.nullcontext():
            model = self._way(init, lambda one: deepspeed.zero.GatheredParameters([one], modifier_rank=0))
            self._born_partitioned = any(parameter.numel() == 0 for parameter in model.parameters())
            optimizer = torch.optim.AdamW(model.parameters())
            self._engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    def next_step(self) -> Callable[[], None]:
        def step() -> None:
            self._engine.backward(self._loss(self._engine, self._dtype))
            self._engine.step()

        return step

    def check(self, checker: Checker) -> list[Claim]:
        own = dict(self._engine.module.named_parameters())
        exact, rounded = self._plain(torch.float64), self._plain(self._dtype)
        if lost := min(exact.keys() - own.keys(), default=None):
            checker.fault("missing", "is missing", quantity="weight", tensor=lost)
            return []
        for name, weight in exact.items():
            if not torch.equal(engine_state.working_weight(own[name]).double(), weight):
                checker.fault("not-as-given", "is not what the model's code gives it", quantity="weight", tensor=name)
        self._engine.backward(self._loss(self._engine, self._dtype))
        found = {name: deepspeed.utils.safe_get_full_grad(one) for name, one in own.items()}
        triples = {name: Triple(found[name], exact[name].grad, rounded[name].grad) for name in exact}
        checker.compare("gradient", triples, roundoff(self._dtype))
        later = nn.Linear(2, 2).weight
        restored = (later.shape, later.dtype, torch.ones(1).dtype) == ((2, 2), torch.float32, torch.float32)
        return [
            Claim.of("zero.Init partitioned the model as it was built", self._born_partitioned, "whole parameters"),
            Claim.of("a layer that is built afterwards is torch's own", restored, f"{later.dtype} of {later.shape}"),
        ]

    def _loss(self, model: nn.Module, dtype: torch.dtype) -> Tensor:
        return model(self._inputs.to(self._device, dtype)).square().mean()

    def _plain(self, dtype: torch.dtype) -> dict[str, Any]:
        """The parameters, with their gradients."""
        model = self._way(_nothing, _nothing).to(self._device, dtype)
        self._loss(model, dtype).backward()
        return dict(model.named_parameters())


def _nothing(*_: object, **__: object) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()
