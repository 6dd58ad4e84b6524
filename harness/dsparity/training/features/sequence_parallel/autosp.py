"""AutoSP: every rank of a group gets the whole batch, and a compiler pass shards it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import Incompatible, Unsupported
from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.trait import KNOWN_DEFECT
from dsparity.training.features.feature import Feature
from dsparity.training.features.sequence_parallel import method_trait, uses
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch

#: No release offers AutoSP on an older one.
_OLDEST_TORCH = "2.9"

internals = Internals(
    __name__,
    check_compatibility="deepspeed.compile.custom_ops.sp_compat:_check_autosp_compatibility",
    prepare_inputs="deepspeed.compile.passes.sp_compile:prepare_autosp_inputs",
    dc_handle="deepspeed.compile.util:dc_handle",
)


class AutoSp(Feature):
    # Compiling takes most of a row's time, so the Llama has one layer, and the rows are few.
    traits = (
        method_trait(
            "autosp",
            "AutoSP on a Llama",
            {"compiler": "deepcompile"},
            needs="stage0|stage1",
            model=Llama(layers=1),
            only_with=("clipping", "checkpointing", "resume"),
        ),
    )
    clashes: ClassVar = {"autosp checkpointing": KNOWN_DEFECT}

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return uses(training, "autosp")

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        assert self.training.sequence is not None
        config["compile"]["passes"] = ["autosp"]
        config["sequence_parallel_size"] = self.training.sequence.size

    def require(self, tree: Tree) -> None:
        marks.require_key(tree, "autosp")

    def accommodations(self, made: tuple[str, ...], device: Device) -> tuple[str, ...]:
        return (*made, "the CUDA-only `dc` op, which AutoSP does not use, is not built") if device == "cpu" else made

    def prepare(self) -> None:
        import torch

        make_ready(self.rank.tree, self.rank.group.device.type)
        # Under `dynamic`, Dynamo would trace the model's floats as symbols, give up, and compile everything twice.
        torch._dynamo.config.specialize_float = True
        # AutoSP asks for a whole graph itself. Asking here too would turn its silent fallback into a crash.
        self.rank.compile_options["dynamic"] = True

    def feed(self, batch: Batch) -> Batch:
        from dsparity.training.models.llama import positions

        # Without a mask, transformers looks for packed sequences in the positions, which cannot be traced.
        mask = batch["input_ids"].new_ones(batch["input_ids"].shape)
        return tagged(batch | {"position_ids": positions(batch), "attention_mask": mask})


def make_ready(tree: Tree, device: str) -> None:
    """Raises where this version lacks AutoSP, or refuses the installed torch or transformers."""
    import torch

    marks.require_key(tree, "autosp")
    try:
        internals.find("check_compatibility")()
    except RuntimeError as refusal:
        raise (Incompatible if torch.__version__ < _OLDEST_TORCH else Unsupported)(str(refusal)) from refusal
    if device == "cpu":
        # Some versions tell the CUDA-only `dc` op that backward has begun, though AutoSP makes no other use of it.
        internals.replace("dc_handle", SimpleNamespace(start_backward=lambda _boundary: None))


def tagged(batch: Batch) -> Batch:
    """The batch, with the tags and the symbolic sequence length that the passes look for."""
    names = ("input_ids", "labels", "position_ids", "attention_mask")
    return dict(zip(names, internals.find("prepare_inputs")(*(batch[name] for name in names), seq_dim=1), strict=True))
