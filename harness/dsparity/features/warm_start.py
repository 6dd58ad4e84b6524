"""Starting from a checkpoint's weights alone, as fine-tuning does."""

from typing import ClassVar

from dsparity.features.feature import Feature
from dsparity.schemas.trait import awkward_option

_CONTEXTS = ("stage0", "stage0 bf16", "stage1 bf16", "stage2 cpu-optimizer", "stage3", "stage3 bf16 frozen")


class WarmStart(Feature):
    """The engine saves its starting weights and then loses them, so that it can be right only by loading."""

    option = "warm-start"
    traits = awkward_option(option, "started with load_module_only", *_CONTEXTS, axis="warm-start", any_model=False)
    needs_shared_folder = True
    arguments: ClassVar = {"load_module_only": True, "load_module_strict": False}

    def start(self) -> None:
        import deepspeed
        from deepspeed import utils

        from dsparity.versions import engine_state

        if self.rank.segment.first > 0:
            return
        engine, folder = self.rank.engine, str(self.rank.empty_folder("warm-start"))
        engine.save_checkpoint(folder, "start", client_state={})
        for parameter in self.rank.parameters.values():
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.data.zero_()
            if parameter.requires_grad and self.training.stage == 0:  # where the accessors give None
                engine_state.master_weight(engine, parameter).zero_()
            elif parameter.requires_grad and self.training.stage == 3:  # where the other setter refuses odd sizes
                utils.safe_set_local_fp32_param(parameter, utils.safe_get_local_fp32_param(parameter) * 0)
            elif parameter.requires_grad and (master := utils.safe_get_full_fp32_param(parameter)) is not None:
                utils.safe_set_full_fp32_param(parameter, master * 0)
        engine.load_checkpoint(folder, "start", **self.arguments)


class FreshOptimizer(WarmStart):
    option = "fresh-optimizer"
    traits = awkward_option(
        option, "started with load_optimizer_states off", *_CONTEXTS, axis="warm-start", any_model=False
    )
    arguments: ClassVar = {"load_optimizer_states": False, "load_lr_scheduler_states": False}
