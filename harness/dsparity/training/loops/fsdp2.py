"""Plain PyTorch under `fully_shard`, with each layer a unit that is gathered for its forward and its backward pass."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from dsparity.parity.dtypes import TORCH
from dsparity.parity.snapshot import RankView
from dsparity.schemas.verdict import Claim
from dsparity.training.features.hooks import Result
from dsparity.training.loops.ddp import DdpLoop


class Fsdp2Loop(DdpLoop):
    def _distributed(self) -> nn.Module:
        assert dist.group.WORLD is not None
        mesh = DeviceMesh.from_group(dist.group.WORLD, self.context.group.device.type)
        policy = MixedPrecisionPolicy(param_dtype=TORCH[self.training.precision.weights])
        layers = [layer for module in self.model.modules() if isinstance(module, nn.ModuleList) for layer in module]
        for unit in (*layers, self.model):
            fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=True)
        return self.model

    def _without_reduction(self) -> contextlib.AbstractContextManager[Any]:
        """As at stage 3, no micro-batch keeps whole gradients."""
        return contextlib.nullcontext()

    def view(self, results: list[Result], checksums: dict[str, int]) -> RankView:
        view = super().view(results, checksums)
        view.gradient_norm = None if self.norm is None else _whole(self.norm).item()
        return view

    def evidence(self) -> Iterator[Claim]:
        ranks, count = self.context.group.size, self.training.model.parameters
        held = sum((one.to_local() if isinstance(one, DTensor) else one).numel() for one in self.model.parameters())
        seen = f"{held:,} of {count:,} elements"
        yield Claim.of(f"a rank holds 1/{ranks} of the parameters", held <= 1.1 * count / ranks, seen)

    def weights(self) -> Iterator[tuple[str, list[Tensor]]]:
        for name, shard in self.model.named_parameters():
            master = _whole(shard)
            yield name, [master.to(TORCH[self.training.precision.weights]), master]

    def moments(self) -> Iterator[tuple[str, list[Tensor]]]:
        return ((name, list(map(_whole, shards))) for name, shards in super().moments())


def _whole(tensor: Tensor) -> Tensor:
    return tensor.detach().full_tensor() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]
