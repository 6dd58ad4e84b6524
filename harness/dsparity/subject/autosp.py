"""What AutoSP needs before it can run, in any version."""

from types import SimpleNamespace

from torch import Tensor

from dsparity.records.errors import Unsupported
from dsparity.subject import features, internals
from dsparity.subject.tree import Tree


def prepare(tree: Tree, device: str) -> None:
    """Raise `Unsupported` where this version lacks AutoSP or refuses the installed torch or transformers."""
    features.require_key(tree, "autosp")
    try:
        internals.find("check_autosp_compatibility")()
    except RuntimeError as refusal:
        raise Unsupported(str(refusal)) from refusal
    if device == "cpu":
        # Some versions tell the CUDA-only `dc` op that backward has begun, though AutoSP makes no other use of it.
        internals.replace("dc_handle", SimpleNamespace(start_backward=lambda _boundary: None))


def tagged(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """The batch, with the tags and the symbolic sequence length that the passes look for."""
    names = ("input_ids", "labels", "position_ids", "attention_mask")
    return dict(
        zip(names, internals.find("prepare_autosp_inputs")(*(batch[name] for name in names), seq_dim=1), strict=True)
    )
