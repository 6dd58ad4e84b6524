"""How scripts commonly save and load, beyond naming a tag."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import BuildModel, Feature
from dsparity.training.features.resume import FOLDER

if TYPE_CHECKING:
    from torch import nn

    from dsparity.parity.replay import Batch


class Untagged(Feature):
    """An older checkpoint lies beside the right one."""

    option = "untagged"
    traits = awkward_option(
        option, "by the `latest` file", "stage0 resume", "stage2 resume", "stage3 resume", needs="resume"
    )

    def prepare(self) -> None:
        self.rank.saving["tag"] = self.rank.loading["tag"] = None

    def begin_judged_run(self) -> None:
        if self.rank.segment.first == 0:
            self.rank.engine.save_checkpoint(str(self.rank.empty_folder(FOLDER)), client_state={})


class FrozenExcluded(Feature):
    """As adapters are resumed: the script builds the frozen weights again, and the checkpoint has the rest."""

    option = "frozen-excluded"
    traits = awkward_option(
        option,
        "without the frozen weights",
        *(
            f"{context} resume frozen-excluded mostly-frozen"
            for context in ("stage0", "stage1 bf16", "stage2", "stage3 bf16")
        ),
        "stage3 frozen zero-init resume persistence",
        needs="resume frozen|frozen-embedding|mostly-frozen",
        any_model=False,
    )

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


class CustomLoading(Feature):
    option = "custom-loading"
    traits = awkward_option(option, "through a `custom_load_fn`", "stage0 buffers resume", needs="resume")

    def prepare(self) -> None:
        self.rank.loading["custom_load_fn"] = lambda src, dst: dst.load_state_dict(src, strict=False)


class ClientStateKept(Feature):
    """The loop keeps what `load_checkpoint` returned, and gives it to the next `save_checkpoint`."""

    option = "client-state-kept"
    traits = awkward_option(option, "a loaded `client_state` saved again", "stage0", "stage3 frozen")
    needs_shared_folder = True
    _state: dict[str, Any] | None = None
    _counts_hold = True

    def warm_up_steps(self) -> int:
        return 3

    def start(self) -> None:
        self._folder = str(self.rank.empty_folder("kept"))

    def before_step(self, batch: Batch) -> None:
        if (engine := self.rank.engine).global_steps in (1, 2):
            samples, tag = engine.global_samples, f"step{engine.global_steps}"
            engine.save_checkpoint(self._folder, tag, client_state=self._state or {})
            self._state = engine.load_checkpoint(self._folder, tag)[1]
            self._counts_hold &= engine.global_samples == samples

    def proofs(self) -> Iterator[Claim]:
        yield Claim.of("the count of samples is the one that was saved", self._counts_hold, "an earlier checkpoint's")
