"""Starting from a checkpoint's weights alone, as fine-tuning does."""

from pathlib import Path

from dsparity.schemas.trait import FLAT, awkward_option
from dsparity.training.features.checkpoints import resume
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

_CONTEXTS = ("stage0", "stage0 bf16", "stage1 bf16", "stage2 cpu-optimizer", "stage3", "stage3 bf16 frozen")


class WarmStart(Hooks):
    """The engine saves its starting weights and then loses them, so that it can be right only by loading."""

    def start(self) -> None:
        import deepspeed
        from deepspeed import utils

        from dsparity.capture import engine_state

        if self.rank.segment.first > 0:
            return
        engine, folder = self.engine, self.rank.empty_folder("warm-start")
        self._save(folder / "start")
        for parameter in self.rank.parameters.values():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.data.zero_()
            if parameter.requires_grad and self.training.stage == 0:  # where the accessors give None
                engine_state.master_weight(engine, parameter).zero_()
            elif parameter.requires_grad and self.training.stage == 3:  # where the other setter refuses odd sizes
                utils.safe_set_local_fp32_param(parameter, utils.safe_get_local_fp32_param(parameter) * 0)
            elif parameter.requires_grad and (master := utils.safe_get_full_fp32_param(parameter)) is not None:
                utils.safe_set_full_fp32_param(parameter, master * 0)
        if self.training.has("fresh-optimizer"):
            engine.load_checkpoint(str(folder), "start", load_optimizer_states=False, load_lr_scheduler_states=False)
        else:
            engine.load_checkpoint(str(folder), "start", load_module_only=True, load_module_strict=False)

    def _save(self, checkpoint: Path) -> None:
        if not self.training.has("universal-warm-start"):
            self.engine.save_checkpoint(str(checkpoint.parent), checkpoint.name, client_state={})
            return
        self.engine.save_checkpoint(str(checkpoint.parent), "sharded", client_state=resume.UNIVERSAL_STATE)
        if self.rank.group.rank == 0:
            resume.convert(checkpoint.with_name("sharded"), checkpoint)
        self.rank.group.barrier()


FEATURES = (
    Feature(
        awkward_option("warm-start", "started with load_module_only", *_CONTEXTS, axis="warm-start", any_model=False),
        hooks=WarmStart,
        needs_shared_folder=True,
    ),
    Feature(
        awkward_option(
            "fresh-optimizer", "started with load_optimizer_states off", *_CONTEXTS, axis="warm-start", any_model=False
        ),
        hooks=WarmStart,
        needs_shared_folder=True,
    ),
    Feature(
        awkward_option(
            "universal-warm-start",
            "started from a universal checkpoint with load_module_only",
            "stage2 bf16 odd-sizes",
            axis="warm-start",
            needs=FLAT,  # stage 3's converter asks for moments, which come with the first step
            any_model=False,
        ),
        hooks=WarmStart,
        config={"checkpoint.load_universal": True},
        needs_shared_folder=True,
    ),
)
