"""AutoSP: every rank of a group gets the whole batch, and a compiler pass shards it."""

from types import SimpleNamespace

from dsparity.capture.internals import Internals
from dsparity.parity.expectations import Batch
from dsparity.schemas.errors import Incompatible, Unsupported
from dsparity.schemas.models import Llama
from dsparity.schemas.trait import KNOWN_DEFECT
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.parallelism.sequence import method_trait, uses
from dsparity.training.features.spec import Feature, needs_key

#: No release offers AutoSP on an older one.
_OLDEST_TORCH = "2.9"
_NOT_BUILT = "the CUDA-only `dc` op, which AutoSP does not use, is not built"

internals = Internals(
    __name__,
    check_compatibility="deepspeed.compile.custom_ops.sp_compat:_check_autosp_compatibility",
    prepare_inputs="deepspeed.compile.passes.sp_compile:prepare_autosp_inputs",
    dc_handle="deepspeed.compile.util:dc_handle",
)


class AutoSp(Hooks):
    def prepare(self) -> None:
        import torch

        make_ready(self.rank.group.device.type)
        # Under `dynamic`, Dynamo would trace the model's floats as symbols, give up, and compile everything twice.
        torch._dynamo.config.specialize_float = True
        # AutoSP asks for a whole graph itself. Asking here too would turn its silent fallback into a crash.
        self.rank.compile_options["dynamic"] = True

    def feed(self, batch: Batch) -> Batch:
        from dsparity.training.models.llama import positions

        # Without a mask, transformers looks for packed sequences in the positions, which cannot be traced.
        mask = batch["input_ids"].new_ones(batch["input_ids"].shape)
        return tagged(batch | {"position_ids": positions(batch), "attention_mask": mask})


def make_ready(device: str) -> None:
    """Raises where this version's AutoSP refuses the installed torch or transformers."""
    import torch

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


FEATURES = (
    Feature(
        # Compiling takes most of a row's time, so the Llama has one layer, and the rows are few.
        method_trait(
            "autosp",
            "AutoSP on a Llama",
            {"compiler": "deepcompile"},
            needs="stage0|stage1",
            model=Llama(layers=1),
            only_with=("clipping", "checkpointing", "resume"),
        ),
        when=lambda training: uses(training, "autosp"),
        clashes={"autosp checkpointing": KNOWN_DEFECT},
        hooks=AutoSp,
        config=lambda training, _: {
            "compile.passes": ["autosp"],
            "sequence_parallel_size": training.mesh.size("sequence"),
        },
        requires=needs_key("autosp"),
        accommodations=lambda _, device: [_NOT_BUILT] if device == "cpu" else [],
    ),
)
