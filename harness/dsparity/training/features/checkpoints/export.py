"""What is exported must be the trained weights, bit for bit: the masters from `zero_to_fp32`, else the working ones."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from dsparity.capture.internals import Internals
from dsparity.processes.job import RAISED_BY
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.training import Training
from dsparity.schemas.trait import KNOWN_DEFECT, ZERO, awkward_option, loop_option, zero
from dsparity.training.features.hooks import Hooks, RankState
from dsparity.training.features.spec import Feature
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

_TAG = "trained"
internals = Internals(__name__, gather="_consolidated_16bit_state_dict")


class Export(Hooks):
    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        import torch
        from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

        rank = self.rank
        if rank.segment.last < self.training.steps:
            return
        folder = rank.empty_folder("export")
        rank.engine.save_checkpoint(str(folder), _TAG, client_state={})
        rank.group.barrier()
        rank.engine.save_16bit_model(str(folder / "new"), "working.pt")
        if rank.group.rank > 0:
            return
        masters, working = {}, {}
        try:  # an exception would hide what the other export has silently got wrong
            masters = get_fp32_state_dict_from_zero_checkpoint(str(folder), _TAG)
        except ValueError as error:
            checker.fault("raises", f"cannot be had: {error}", quantity="zero_to_fp32's weight", error=str(error))
        else:
            _check_equal(checker, "zero_to_fp32's weight", masters, trained.masters, rank)
        with contextlib.suppress(FileNotFoundError):
            working = torch.load(folder / "new" / "working.pt")
        _check_equal(checker, "save_16bit_model's weight", working, trained.weights, rank)


class ExportScript(Hooks):
    """The `zero_to_fp32.py` that a checkpoint carries, run as its users run it. A plain model must load its files."""

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        from deepspeed.utils import zero_to_fp32
        from safetensors.torch import load_file

        rank, quantity = self.rank, "zero_to_fp32's weight"
        if rank.segment.last < self.training.steps:
            return
        rank.engine.save_checkpoint(str(folder := rank.empty_folder("export-script")), client_state={})
        rank.group.barrier()
        if rank.group.rank > 0:
            return
        sys.argv[1:] = [str(folder), str(folder / "out"), "--safe_serialization", "--max_shard_size", "30KB"]
        # Under the name of the file that it is a copy of, so that `compare` knows what reaches that file.
        script = compile((folder / "zero_to_fp32.py").read_bytes(), zero_to_fp32.__file__, "exec", dont_inherit=True)
        try:
            exec(script, {"__name__": "__main__", "__file__": str(folder / "zero_to_fp32.py")})
        except Exception as error:
            error.add_note(f"{RAISED_BY}deepspeed")  # whose frames are those of `__main__` here
            raise
        found = {name: one for file in (folder / "out").glob("*.safetensors") for name, one in load_file(file).items()}
        first_names = {id(one): name for name, one in rank.parameters.items()}
        state = rank.model.state_dict(keep_vars=True).items()
        wanted = {name: trained.masters.get(first_names.get(id(one), ""), one).cpu() for name, one in state}
        _check_equal(checker, quantity, found, wanted, rank)


class GatheredExport(Hooks):
    """As Accelerate and the Trainer save a model under AutoTP."""

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        found = internals.read(self.engine, "gather")()
        if self.rank.group.rank == 0:
            _check_equal(checker, "gathered weight", found or {}, trained.weights, self.rank)


def _check_equal(
    checker: Checker, quantity: str, found: Mapping[str, Tensor], trained: Mapping[str, Tensor], rank: RankState
) -> None:
    found = _as_the_reference_has_them(found, trained, rank)
    for name, weight in trained.items():
        if name not in found:
            checker.fault("missing", "is missing", quantity=quantity, tensor=name)
        elif not found[name].cpu().double().equal(weight.double()):
            checker.fault("not-as-trained", "is not the trained one", quantity=quantity, tensor=name)


def _as_the_reference_has_them(
    found: Mapping[str, Tensor], trained: Mapping[str, Tensor], rank: RankState
) -> Mapping[str, Tensor]:
    """The engine may have the model without our wrapper, and AutoEP packs experts in a way of its own."""
    from dsparity.parity import pieces

    prefix = next(name for name, module in rank.model.named_modules() if module is rank.engine.module)
    named = {f"{prefix}.{name}".lstrip("."): tensor.cpu() for name, tensor in found.items()}
    packed = {name: named[name] for name in rank.parameters if name in named and name not in trained}
    located = pieces.locate(packed, {name: one for name, one in trained.items() if name not in named})
    for whole in {piece.name for piece in located.values()}:
        named[whole] = pieces.joined((piece, packed[name]) for name, piece in located.items() if piece.name == whole)
    return named


def _require_safetensors(training: Training, tree: Tree) -> None:
    if not tree.mentions("utils/zero_to_fp32.py", "--safe_serialization"):
        raise Unsupported("this DeepSpeed's `zero_to_fp32.py` writes no safetensors")


FEATURES = (
    Feature(
        loop_option(
            "export",
            "weights exported",
            needs=ZERO,
            tried_with=(
                *(
                    "stage2 bf16",
                    "stage3 bf16",
                    "stage1 frozen",
                    "stage1 export empty",
                    "stage2 export empty",
                    "stage2 frozen",
                    "stage3 frozen",
                    "stage3 bf16 export hpz",
                ),
                *("stage1 export autotp", "stage3 export autotp", "stage2 export experts", "stage2 export autoep"),
            ),
        ),
        clashes={"stage1 export frozen|frozen-embedding": KNOWN_DEFECT},
        hooks=Export,
        config=lambda training, _: zero(stage3_gather_16bit_weights_on_model_save=True) if training.stage == 3 else {},
        needs_zero=True,
        needs_shared_folder=True,
    ),
    Feature(
        awkward_option(
            "export-script",
            "shards exported by the checkpoint's own script",
            *(f"stage{stage} bf16 odd-sizes tied frozen buffers" for stage in (2, 3)),
            "stage3 scalar groups sub-groups",
            "stage1 groups export-script running-statistics",
            "stage2 aliased",
            needs=ZERO,
            any_model=False,
        ),
        hooks=ExportScript,
        requires=_require_safetensors,
        needs_zero=True,
        needs_shared_folder=True,
        is_traced=False,
    ),
    Feature(
        loop_option("gathered-export", "weights gathered for export", needs="autotp", tried_with=("stage0 autotp",)),
        hooks=GatheredExport,
    ),
)
