"""`DistributedAttention`: each rank of a group holds a slice of the sequence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.parity.expectations import Batch
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.mesh import Layout
from dsparity.schemas.models import IGNORED, Llama
from dsparity.schemas.training import SequenceParallel, Training
from dsparity.training.features.hooks import Forward, Hooks, Result
from dsparity.training.features.parallelism.sequence import method_trait, uses
from dsparity.training.features.spec import Feature
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

internals = Internals(__name__, sequence_group="seq_parallel_group")


class Ulysses(Hooks):
    @property
    def _sequence(self) -> SequenceParallel:
        assert self.training.sequence is not None
        return self.training.sequence

    def initialize(self, arguments: dict[str, Any]) -> None:
        from dsparity.training.features.parallelism import mpu

        if not self._sequence.mesh:
            arguments["mpu"] = unit = mpu.build(self.rank.group.size, self._sequence.size)
            self._group = unit.get_sequence_parallel_group()

    def start(self) -> None:
        from dsparity.training.features.parallelism import attention

        if self._sequence.mesh:
            self._group = internals.read(self.engine, "sequence_group")
        attention.distribute(self.rank.model.llama, self._group, self._sequence.sequence_first)

    def feed(self, batch: Batch) -> Batch:
        import torch.nn.functional as F

        from dsparity.parity import layouts
        from dsparity.training.models.llama import positions

        # Labels are shifted before slicing, since a slice's last token predicts the first of the next slice.
        targets = F.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        whole = {"input_ids": batch["input_ids"], "position_ids": positions(batch), "shift_labels": targets}
        inputs = {
            name: layouts.part(tensor, Layout("sequence", dim=1), self.mesh, self.rank.group.rank).contiguous()
            for name, tensor in whole.items()
        }
        return inputs | {"labels": inputs["shift_labels"], "num_items_in_batch": (targets != IGNORED).sum()}

    def forward(self, inner: Forward) -> Forward:
        import torch.distributed as dist

        def over_the_sequence(batch: Batch) -> tuple[Tensor, Result]:
            """Each rank's loss is its part of the whole sequence's. DeepSpeed sums gradients over the group."""
            part, (loss, output) = inner(batch)
            dist.all_reduce(loss, group=self._group)
            return part, (loss, output)

        return over_the_sequence


def _config(training: Training, ranks: int) -> dict[str, Any]:
    sequence = training.sequence
    assert sequence is not None
    return (
        {"sequence_parallel_size": sequence.size, "data_parallel_size": ranks // sequence.size} if sequence.mesh else {}
    )


def _require(training: Training, tree: Tree) -> None:
    if training.sequence and training.sequence.mesh:
        marks.require_name(tree, "__init__.py", "sequence_parallel_size")
    elif tree.mentions("sequence/layer.py", "value: Tensor, *args"):
        raise Unsupported("this DeepSpeed's `DistributedAttention` takes no `batch_dim_idx`")


FEATURES = (
    Feature(
        # Without zero.Init, stage 3 has a known defect here.
        method_trait("ulysses", "Ulysses on a Llama", {}, needs="stage0|stage1|stage2|zero-init", model=Llama()),
        when=lambda training: uses(training, "ulysses"),
        hooks=Ulysses,
        config=_config,
        requires=_require,
    ),
)
