"""Data as real runs have it: prompts of different lengths, now and then nothing to learn from, and a loader."""

from collections.abc import Iterator
from typing import Any

from dsparity.parity.expectations import Batch, MicroBatches
from dsparity.schemas.models import IGNORED
from dsparity.schemas.training import Training
from dsparity.schemas.trait import EVERYWHERE, awkward_option, loop_option
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.expectations import Expects
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

_ONE_BATCH_MASKED, _ALL_MASKED = 2, 3


class UnevenLabels(Expects):
    """Each row starts with a prompt, so micro-batches have unequal numbers of counted tokens."""

    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        batches = inner(step, replica)
        for micro, batch in enumerate(batches):
            for row, labels in enumerate(batch["labels"]):
                labels[: 1 + (7 * step + 5 * replica + 11 * micro + row) % (len(labels) - 3)] = IGNORED
        return batches


class MaskedStep(Expects):
    def micro_batches(self, inner: MicroBatches, step: int, replica: int) -> list[Batch]:
        batches = inner(step, replica)
        masked = batches if step == _ALL_MASKED else batches[:1] if (step, replica) == (_ONE_BATCH_MASKED, 0) else []
        for batch in masked:
            batch["labels"].fill_(IGNORED)
        return batches


class DataLoader(Hooks):
    """The loader that `initialize` makes of `training_data`. The training keeps its own batches."""

    #: How many micro-batches each replica has in an epoch.
    _LENGTH = 3

    def initialize(self, arguments: dict[str, Any]) -> None:
        import torch

        self._replicas = self.rank.group.size // self.mesh.replica_ranks
        self._samples = self._LENGTH * self.training.model.batch * self._replicas
        arguments["training_data"] = torch.utils.data.TensorDataset(torch.arange(self._samples))

    def evidence(self) -> Iterator[Claim]:
        loader = self.engine.training_dataloader
        batches = [rows.tolist() for (rows,) in loader]
        sizes, wanted = [len(one) for one in batches], [self.training.model.batch] * self._LENGTH
        yield Claim.of("an epoch has whole micro-batches", sizes == wanted and len(loader) == len(sizes), sizes)
        if not (by_rank := self.rank.group.gather([row for one in batches for row in one])):
            return
        by_replica = by_rank[:: self.mesh.replica_ranks]
        seen = sorted(row for own in by_replica for row in own)
        yield Claim.of("the replicas see each sample once", seen == list(range(self._samples)), by_replica)
        shared = all(own == by_replica[self.mesh.replica(rank)] for rank, own in enumerate(by_rank))
        yield Claim.of("the ranks of a replica load the same samples", shared, by_rank)


class InputCasting(Hooks):
    """`fp16.auto_cast`. The loop's inputs come in the weights' dtype, so it takes another pass to see it act."""

    def evidence(self) -> Iterator[Effect]:
        import torch

        engine, sizes = self.engine, dict[str, int]()

        def look(_model: Any, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
            sizes.update(position=inputs[-1].itemsize, keyword=named["reorder"].itemsize)

        # The model asks of these two flags only whether they are given.
        tokens, flag = torch.zeros(1, 2, dtype=torch.long, device=engine.device), torch.ones(1)
        engine.eval()
        with torch.no_grad(), engine.module.register_forward_pre_hook(look, with_kwargs=True):
            engine(tokens, tokens, None, None, flag, reorder=flag)
        engine.train()
        for way, size in sizes.items():
            statement = f"an fp32 input that is given by {way} arrives in fp16"
            yield Effect(option="fp16.auto_cast", statement=statement, shown=size == 2, required=True)


def _casts_inputs(training: Training) -> bool:
    return bool(training.settings.get("fp16.auto_cast")) and training.model.kind == "blocks" and not training.pipeline


FEATURES = (
    Feature(when=lambda training: training.has("uneven-labels"), expects=UnevenLabels),
    Feature(
        loop_option(
            "masked-step",
            "a micro-batch, and then a whole step, with every label masked",
            excluded="its step would hide what other traits do in theirs",
            tried_with=(
                *(f"{context} bf16 accumulation clipping" for context in EVERYWHERE),
                *(
                    "stage0",
                    "stage2 fp16",
                    "stage1 bf16 fp32-accumulation",
                    "stage3 bf16 accumulation masked-step trainer",
                ),
            ),
        ),
        expects=MaskedStep,
    ),
    Feature(
        awkward_option(
            "data-loader",
            "a dataset given to `initialize`",
            *(
                "stage0",
                "stage3 accumulation",
                "stage1 data-loader ulysses",
                "stage2 data-loader ulysses-hf",
                "stage1 autotp",
                "stage2 data-loader experts",
            ),
        ),
        hooks=DataLoader,
    ),
    Feature(when=_casts_inputs, hooks=InputCasting),
)
