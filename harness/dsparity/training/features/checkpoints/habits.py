"""How scripts commonly save and load, beyond naming a tag."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.checkpoints.resume import FOLDER
from dsparity.training.features.hooks import BuildModel, Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import nn


class Untagged(Hooks):
    """An older checkpoint lies beside the right one."""

    def prepare(self) -> None:
        self.rank.saving["tag"] = self.rank.loading["tag"] = None

    def start(self) -> None:
        if self.rank.judged and self.rank.segment.first == 0:
            self.engine.save_checkpoint(str(self.rank.empty_folder(FOLDER)), client_state={})


class FrozenExcluded(Hooks):
    """As adapters are resumed: the script builds the frozen weights again, and the checkpoint has the rest."""

    def prepare(self) -> None:
        self.rank.saving["exclude_frozen_parameters"], self.rank.loading["load_module_strict"] = True, False

    def build_model(self, inner: BuildModel) -> nn.Module:
        import deepspeed

        from dsparity.training.models import seeding

        for name, parameter in (model := inner()).named_parameters():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                if not parameter.requires_grad:
                    parameter.copy_(seeding.seeded_weight(name, parameter.shape, self.rank.seed))
        return model


class CustomLoading(Hooks):
    def prepare(self) -> None:
        self.rank.loading["custom_load_fn"] = lambda src, dst: dst.load_state_dict(src, strict=False)


class ClientStateKept(Hooks):
    """The loop keeps what `load_checkpoint` returned, and gives it to the next `save_checkpoint`."""

    _state: dict[str, Any] | None = None
    _counts_hold = True

    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("kept"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.engine).global_steps in (1, 2):
            samples, tag = engine.global_samples, f"step{engine.global_steps}"
            engine.save_checkpoint(self._folder, tag, client_state=self._state or {})
            self._state = engine.load_checkpoint(self._folder, tag)[1]
            self._counts_hold &= engine.global_samples == samples

    def evidence(self) -> Iterator[Claim]:
        yield Claim.of("the count of samples is the one that was saved", self._counts_hold, "an earlier checkpoint's")


class Saving(Hooks):
    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("last"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.engine).global_steps < 3:
            engine.save_checkpoint(self._folder, "step", {}, exclude_frozen_parameters=True)


class Reloading(Hooks):
    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("between"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.engine).global_steps == 2:
            engine.save_checkpoint(self._folder, "step", client_state={})
            engine.load_checkpoint(self._folder, "step")


FEATURES = (
    Feature(
        awkward_option(
            "untagged", "by the `latest` file", "stage0 resume", "stage2 resume", "stage3 resume", needs="resume"
        ),
        hooks=Untagged,
    ),
    Feature(
        awkward_option(
            "frozen-excluded",
            "without the frozen weights",
            *(
                f"{context} resume frozen-excluded mostly-frozen"
                for context in ("stage0", "stage1 bf16", "stage2", "stage3 bf16")
            ),
            "stage3 frozen zero-init resume persistence",
            needs="resume frozen|frozen-embedding|mostly-frozen",
            any_model=False,
        ),
        hooks=FrozenExcluded,
    ),
    Feature(
        awkward_option("custom-loading", "through a `custom_load_fn`", "stage0 buffers resume", needs="resume"),
        hooks=CustomLoading,
    ),
    Feature(
        awkward_option("client-state-kept", "a loaded `client_state` saved again", "stage0", "stage3 frozen"),
        hooks=ClientStateKept,
        warm_up_steps=3,
        needs_shared_folder=True,
    ),
    Feature(
        awkward_option(
            "saving",
            "a checkpoint without frozen weights, saved over itself before each early step",
            "stage2 bf16 frozen",
            "stage3 frozen persistence",
            "stage3 cpu-optimizer nvme-optimizer",
        ),
        hooks=Saving,
        warm_up_steps=3,
        needs_shared_folder=True,
    ),
    Feature(
        awkward_option("reloading", "a checkpoint saved and loaded between steps"),
        hooks=Reloading,
        needs_shared_folder=True,
    ),
)
