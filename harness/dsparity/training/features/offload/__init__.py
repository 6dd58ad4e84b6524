"""Optimizer state and parameters on the CPU or on NVMe."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import BYTES, Offload, Training
from dsparity.schemas.trait import AWKWARD, ZERO, Trait, recent_setting, setting, zero
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.feature import Drop, Feature, Rule
from dsparity.training.features.offload import swapping
from dsparity.versions import toolchain

if TYPE_CHECKING:
    from torch import Tensor

#: Under the job's folder.
_SWAP_FOLDER = "swap"
#: DeepSpeed keeps in memory a rank's part of a parameter, or of a group, that has fewer bytes.
_LEAST_SWAPPED = 2**20
_DEVICES = {"cpu": "CPU", "nvme": "NVMe"}

internals = Internals(
    __name__,
    shard="ds_tensor",
    state_on_the_device="backup_optimizer.state",
    offloads_optimizer=("cpu_offload", "offload_optimizer"),
    offloads_parameters="offload_param",
)


class Offloading(Feature):
    traits = (
        Trait("no-offload", "", axis="offload"),
        Trait("cpu-optimizer", "the optimizer on the CPU", {"offload_optimizer": "cpu"}, "offload", ZERO),
        Trait(
            "cpu-both",
            "optimizer and parameters on the CPU",
            {"offload_optimizer": "cpu", "offload_parameters": "cpu"},
            "offload",
            "stage3",
        ),
        Trait(
            "nvme-optimizer",
            "the optimizer on NVMe in its place",
            {"offload_optimizer": "nvme", "model": {"shape": (48, 256, 256)}},  # under 1 MiB, nothing is swapped
            needs="stage3 cpu-optimizer|cpu-both",
            excluded=AWKWARD,
            tried_with=tuple(
                f"stage3 cpu-optimizer {more}"
                for more in ("resume", "nvme-optimizer warm-start", "accumulation", "universal")
            ),
            any_model=False,
        ),
        setting(
            "offload-to-none",
            f"{ZERO} no-offload",
            zero(**{f"offload_{part}.device": "none" for part in ("optimizer", "param")}),
            "offload sections whose device is none",
            excluded=AWKWARD,
            tried_with=("stage1 bf16 fp32-accumulation", "stage3 bf16 deepspeed-adam offload-states"),
        ),
        setting(
            "fast-start",
            "nvme-optimizer",
            {"zero_optimization.offload_optimizer.fast_init": True},
            excluded=AWKWARD,
            tried_with=("stage3 cpu-optimizer fast-start nvme-optimizer",),
        ),
        setting("unpinned", "cpu-optimizer|cpu-both", {"zero_optimization.offload_optimizer.pin_memory": False}),
        setting(
            "partial-offload",
            "",
            {"zero_optimization.offload_optimizer.ratio": 0.5, **zero(sub_group_size=4096)},
            "half of the optimizer on the CPU",
            excluded="it needs DeepSpeed's own optimizer",
            tried_with=("stage3 bf16 cpu-optimizer deepspeed-adam",),
        ),
        recent_setting(
            "retained-partition", zero(retain_gpu_grad_partition_until_step=True), "stage2 cpu-optimizer accumulation"
        ),
    )

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._optimizer, self._parameters = training.offload_optimizer, training.offload_parameters
        if training.stage != 3 and training.swaps:
            raise UsageError(f"NVMe offload needs ZeRO stage 3, not stage {training.stage}")
        if training.stage != 3 and self._parameters:
            raise UsageError(f"parameter offload needs ZeRO stage 3, not stage {training.stage}")
        if training.stage == 0:
            raise UsageError("optimizer offload needs ZeRO stage 1, 2 or 3")

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return bool(training.offload_optimizer or training.offload_parameters)

    def waives(self) -> Iterator[Rule]:
        if self._optimizer == "nvme":
            yield Rule.STATE_IN_MEMORY

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        section = config["zero_optimization"]
        if self._optimizer:
            section["offload_optimizer"] = _to(self._optimizer)
        if self._parameters:
            section["offload_param"] = _to(self._parameters)
        if self._parameters == "nvme":
            size = 2 * self.training.model.parameters // 1024 * 1024
            section["offload_param"] |= {"buffer_size": size, "buffer_count": 8, "max_in_cpu": 0}

    def require_tools(self, device: Device) -> None:
        if self._optimizer:
            toolchain.require_compiler()
        if self.training.swaps:
            swapping.require_asynchronous_io()
            swapping.require_locked_memory()

    def drops(self) -> Iterator[Drop]:
        if self._parameters:
            yield f"{_DEVICES[self._parameters]} offload of parameters", {"offload_parameters": None}
        if self._optimizer:
            yield f"{_DEVICES[self._optimizer]} offload", {"offload_optimizer": None}

    def initialize(self, arguments: dict[str, Any]) -> None:
        given = arguments["model_parameters"]
        groups = [group["params"] for group in given] if isinstance(given[0], dict) else [given]
        trained = (sum(getattr(one, "ds_numel", one.numel()) for one in group if one.requires_grad) for group in groups)
        self._shares = [size // self.rank.group.size for size in trained]

    def proofs(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        training, rank, keys = self.training, self.rank, algorithm_of(self.training.optimizer).moments
        if self._optimizer:
            moments = engine_state.first_moments(rank.engine, keys)
            yield self._on_the_host("optimizer state is offloaded", "offloads_optimizer", moments)
        if self._parameters:
            shards = [internals.read(parameter, "shard") for parameter in rank.parameters.values()]
            yield self._on_the_host("parameters are offloaded", "offloads_parameters", shards)
        share = training.model.parameters // rank.group.size
        if self._optimizer == "nvme":
            stored, copies = self._swapped_bytes(optimizer=True), 1 + len(keys)
            swapped = sum(4 * own for own in self._shares if 4 * own >= _LEAST_SWAPPED)
            yield Claim.of(
                "master weights and moments are on disk", stored >= copies * swapped > 0, f"{stored:,} bytes"
            )
        if self._parameters == "nvme":
            stored, itemsize = self._swapped_bytes(optimizer=False), BYTES[training.precision.weights]
            yield Claim.of("most of the parameters are on disk", stored >= itemsize * share / 2, f"{stored:,} bytes")

    def effects(self) -> Iterator[Effect]:
        if self.training.settings.get(key := "zero_optimization.offload_optimizer.ratio", 1) != 1:
            shown = False
            with contextlib.suppress(HarnessError):
                shown = bool(internals.read(self.rank.engine.optimizer, "state_on_the_device"))
            statement = "a second optimizer steps what is not offloaded"
            yield Effect(option=key, statement=statement, shown=shown, owed=self.rank.group.device.type != "cpu")

    def _on_the_host(self, statement: str, switch: str, tensors: list[Tensor]) -> Claim:
        """On a CPU run all state is on the host anyway, so the engine's own switch is checked too."""
        devices, offloads = (
            {one.device.type for one in tensors},
            bool(internals.read(self.rank.engine.optimizer, switch)),
        )
        return Claim.of(statement, offloads and devices <= {"cpu"}, f"offload={offloads}, on {devices}")

    def _swapped_bytes(self, optimizer: bool) -> int:
        files = Path(_SWAP_FOLDER).glob(f"**/rank{self.rank.group.rank}/*.swp")
        return sum(file.stat().st_size for file in files if ("optimizer" in file.parts) == optimizer)


def _to(device: Offload) -> dict[str, Any]:
    return {"device": device, "pin_memory": True} | ({"nvme_path": _SWAP_FOLDER} if device == "nvme" else {})
