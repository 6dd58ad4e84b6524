"""`DistributedAttention`: each rank of a group holds a slice of the sequence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.mesh import Layout
from dsparity.schemas.models import IGNORED, Llama
from dsparity.schemas.training import Training
from dsparity.training.features.feature import Feature, Forward, Result
from dsparity.training.features.sequence_parallel import method_trait, uses
from dsparity.versions import marks
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

    from dsparity.parity.replay import Batch

internals = Internals(__name__, sequence_group="seq_parallel_group")


class Ulysses(Feature):
    # Without zero.Init, stage 3 has a known defect here.
    traits = (method_trait("ulysses", "Ulysses on a Llama", {}, needs="stage0|stage1|stage2|zero-init", model=Llama()),)

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        assert training.sequence is not None
        self._sequence = training.sequence

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return uses(training, "ulysses")

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        if self._sequence.mesh:
            config |= {
                "sequence_parallel_size": self._sequence.size,
                "data_parallel_size": ranks // self._sequence.size,
            }

    def require(self, tree: Tree) -> None:
        if self._sequence.mesh:
            marks.require_name(tree, "__init__.py", "sequence_parallel_size")
        elif tree.mentions("sequence/layer.py", "value: Tensor, *args"):
            raise Unsupported("this DeepSpeed's `DistributedAttention` takes no `batch_dim_idx`")

    def initialize(self, arguments: dict[str, Any]) -> None:
        from dsparity.training.features.sequence_parallel import mpu

        if not self._sequence.mesh:
            arguments["mpu"] = mpu.build(self.rank.group.size, self._sequence.size)

    def start(self) -> None:
        from dsparity.training.features.sequence_parallel import attention

        self._group = internals.read(self.rank.engine, "sequence_group")
        attention.distribute(self.rank.model.llama, self._group, self._sequence.sequence_first)

    def feed(self, batch: Batch) -> Batch:
        import torch.nn.functional as F

        from dsparity.parity import layouts
        from dsparity.training.models.llama import positions

        # Labels are shifted before slicing, since a slice's last token predicts the first of the next slice.
        targets = F.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        whole = {"input_ids": batch["input_ids"], "position_ids": positions(batch), "shift_labels": targets}
        inputs = {
            name: layouts.part(tensor, Layout("sequence", dim=1), self.rank.mesh, self.rank.group.rank).contiguous()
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
