"""Optimizer state and parameters on the CPU or on NVMe."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import BYTES, Offload, Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, ZERO, Trait, recent_setting, setting, zero
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature
from dsparity.training.features.zero import swapping
from dsparity.versions import toolchain

if TYPE_CHECKING:
    from torch import Tensor

#: Under the job's folder.
_SWAP_FOLDER = "swap"
#: DeepSpeed keeps in memory a rank's part of a parameter, or of a group, that has fewer bytes.
_LEAST_SWAPPED = 2**20
#: Adam takes four buffers for each of the sub-groups that are read, stepped and written at once.
_PIPELINED = zero(
    **{"offload_optimizer.buffer_count": 12, "sub_group_size": _LEAST_SWAPPED // 4},
    **{f"offload_optimizer.pipeline_{way}": True for way in ("read", "write")},
)
internals = Internals(
    __name__,
    shard="ds_tensor",
    state_on_the_device="backup_optimizer.state",
    offloads_optimizer=("cpu_offload", "offload_optimizer"),
    offloads_parameters="offload_param",
)


class Offloading(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        given = arguments["model_parameters"]
        groups = [group["params"] for group in given] if isinstance(given[0], dict) else [given]
        enough = self.training.settings.get("zero_optimization.sub_group_size")
        #: This rank's elements in each sub-group.
        self._shares: list[int] = []
        for group in groups:
            self._shares.append(0)
            for one in (one for one in group if one.requires_grad):
                if isinstance(enough, int) and self._shares[-1] >= enough:
                    self._shares.append(0)
                self._shares[-1] += math.ceil(getattr(one, "ds_numel", one.numel()) / self.rank.group.size)

    def evidence(self) -> Iterator[Claim | Effect]:
        from dsparity.capture import engine_state

        training, rank, keys = self.training, self.rank, self.rank.moments
        if training.offload_optimizer:
            moments = engine_state.first_moments(rank.engine, keys)
            yield self._on_the_host("optimizer state is offloaded", "offloads_optimizer", moments)
        if training.offload_parameters:
            shards = [internals.read(parameter, "shard") for parameter in rank.parameters.values()]
            yield self._on_the_host("parameters are offloaded", "offloads_parameters", shards)
        share = training.model.parameters // rank.group.size
        if training.offload_optimizer == "nvme":
            stored, copies = self._swapped_bytes(optimizer=True), 1 + len(keys)
            swapped = sum(4 * own for own in self._shares if 4 * own >= _LEAST_SWAPPED)
            yield Claim.of(
                "master weights and moments are on disk", stored >= copies * swapped > 0, f"{stored:,} bytes"
            )
        if training.offload_parameters == "nvme":
            stored, itemsize = self._swapped_bytes(optimizer=False), BYTES[training.precision.weights]
            yield Claim.of("most of the parameters are on disk", stored >= itemsize * share / 2, f"{stored:,} bytes")
        if self.training.settings.get(key := "zero_optimization.offload_optimizer.ratio", 1) != 1:
            shown = False
            with contextlib.suppress(HarnessError):
                shown = bool(internals.read(self.engine.optimizer, "state_on_the_device"))
            statement = "a second optimizer steps what is not offloaded"
            yield Effect(option=key, statement=statement, shown=shown, required=self.rank.group.device.type != "cpu")

    def _on_the_host(self, statement: str, switch: str, tensors: list[Tensor]) -> Claim:
        """On a CPU run all state is on the host anyway, so the engine's own switch is checked too."""
        devices, offloads = (
            {one.device.type for one in tensors},
            bool(internals.read(self.engine.optimizer, switch)),
        )
        return Claim.of(statement, offloads and devices <= {"cpu"}, f"offload={offloads}, on {devices}")

    def _swapped_bytes(self, optimizer: bool) -> int:
        files = Path(_SWAP_FOLDER).glob(f"**/rank{self.rank.group.rank}/*.swp")
        return sum(file.stat().st_size for file in files if ("optimizer" in file.parts) == optimizer)


def _config(training: Training, ranks: int) -> dict[str, Any]:
    places = {"offload_optimizer": training.offload_optimizer, "offload_param": training.offload_parameters}
    sections = {name: _to(device) for name, device in places.items() if device}
    if training.offload_parameters == "nvme":
        size = 2 * training.model.parameters // 1024 * 1024
        sections["offload_param"] |= {"buffer_size": size, "buffer_count": 8, "max_in_cpu": 0}
    return zero(**sections)


def _to(device: Offload) -> dict[str, Any]:
    return {"device": device, "pin_memory": True} | ({"nvme_path": _SWAP_FOLDER} if device == "nvme" else {})


def _require_tools(training: Training, device: Device) -> None:
    if training.offload_optimizer:
        toolchain.require_compiler()
    if training.swaps:
        swapping.require_asynchronous_io()
        swapping.require_locked_memory()


FEATURES = (
    Feature(
        when=lambda training: bool(training.offload_optimizer or training.offload_parameters),
        related=(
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
            Trait(
                "pipelined-swapping",
                "swapped while the optimizer steps",
                {"settings": _PIPELINED, "model": {"shape": [48, 384, 384]}},  # three sub-groups are swapped
                needs="nvme-optimizer",
                excluded=AWKWARD,
                tried_with=tuple(f"stage3 cpu-optimizer {more}nvme-optimizer" for more in ("", "accumulation ")),
                any_model=False,
            ),
            setting("unpinned", "cpu-optimizer|cpu-both", {"zero_optimization.offload_optimizer.pin_memory": False}),
            setting(
                "unpinned-weights", "cpu-both", {"zero_optimization.offload_param.pin_memory": False}, excluded=AWKWARD
            ),
            setting(
                "partial-offload",
                "",
                {"zero_optimization.offload_optimizer.ratio": 0.5, **zero(sub_group_size=4096)},
                "half of the optimizer on the CPU",
                excluded="it needs DeepSpeed's own optimizer",
                tried_with=("stage3 bf16 cpu-optimizer deepspeed-adam",),
            ),
            recent_setting(
                "retained-partition",
                zero(retain_gpu_grad_partition_until_step=True),
                "stage2 cpu-optimizer accumulation",
            ),
        ),
        hooks=Offloading,
        config=_config,
        requires_tools=_require_tools,
        clashes={"pipelined-swapping resume|universal|grown|reshaped|reloading|rolled-back": KNOWN_DEFECT},
        exempt=lambda training: [Invariant.STATE_IN_MEMORY] if training.offload_optimizer == "nvme" else [],
    ),
)
