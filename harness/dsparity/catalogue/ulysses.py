"""Ulysses sequence parallelism on a Llama, against the unsharded model."""

from collections.abc import Iterator
from typing import Any

from dsparity.catalogue.traits import compose
from dsparity.catalogue.variants import variant
from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import SequenceParallel
from dsparity.training.features.precision.dtypes import PRECISIONS

QUICK = {"ulysses/stage1-fp32"}

_SEQUENCE_FIRST = SequenceParallel(method="ulysses", sequence_first=True)
_THREE_HEADS = Llama(hidden=48, heads=3, kv_heads=3)


def scenarios() -> Iterator[Scenario]:
    for stage in range(3):
        yield _distributed(f"stage{stage}-fp32", f"stage {stage}, fp32", f"stage{stage}")
    yield _distributed("stage3-fp32", "stage 3, fp32", "stage3 zero-init")
    yield _distributed("stage2-bf16", "stage 2, bf16", "stage2", precision=PRECISIONS["bf16"])
    yield _distributed("stage3-fp16", "stage 3, fp16", "stage3 fp16 zero-init")
    yield _distributed("stage3-ready-model", "stage 3, from a model built without zero.Init", "stage3")
    yield _distributed("batch1", "a batch of 1", model=Llama(batch=1))
    yield _distributed("sequence-first", "the sequence-first layout", sequence=_SEQUENCE_FIRST)
    about = "sequence-first, a batch of 1"
    yield _distributed("sequence-first-batch1", about, model=Llama(batch=1), sequence=_SEQUENCE_FIRST)
    yield _distributed("gqa", "grouped-query attention", model=Llama(kv_heads=2))
    yield _distributed("odd-heads", "3 heads on each rank", model=Llama(hidden=96, heads=6, kv_heads=6))
    yield (uneven := _distributed("uneven-heads", "3 heads on 2 ranks", model=_THREE_HEADS))
    yield variant(uneven, "sequence-first", "sequence-first", sequence=_SEQUENCE_FIRST)
    yield _distributed("masked", "labels masked unevenly across the slices", model=Llama(masked=0.375))
    four_ways = SequenceParallel(method="ulysses", size=4)
    yield _distributed("sp4", "a sequence split 4 ways", sequence=four_ways).replace(ranks=4)
    yield _distributed("sp2-dp2", "2 replicas of 2 ranks").replace(ranks=4)
    own_groups = SequenceParallel(method="ulysses", mesh=True)
    yield _distributed("mesh", "stage 3, groups made by DeepSpeed from its config", "stage3", sequence=own_groups)
    yield _distributed("compiled-stage1-fp32", "compiled, stage 1, fp32", model=Llama(layers=1), compiler="torch")

    for stage in (1, 3):
        yield _hugging_face(f"stage{stage}-fp32", f"stage {stage}, fp32", f"stage{stage}")
    about = "stage 3, bf16, grouped-query attention, labels masked unevenly"
    yield _hugging_face("stage3-bf16-gqa", about, "stage3 bf16", model=Llama(kv_heads=2, masked=0.375))
    about = "stage 3, the losses combined as the Hugging Face Trainer does"
    yield _hugging_face("gathered-loss", about, sequence=SequenceParallel(method="ulysses-hf", gathered_loss=True))
    yield _hugging_face("sp2-dp2", "stage 3, 2 replicas of 2 ranks").replace(ranks=4)


def _distributed(name: str, about: str, traits: str = "stage1", **fields: Any) -> Scenario:
    training = compose(f"{traits} ulysses deepspeed-adam", **fields)
    return Scenario(id=f"ulysses/{name}", description=f"DistributedAttention: {about}", workload=training)


def _hugging_face(name: str, about: str, traits: str = "stage3", **fields: Any) -> Scenario:
    training = compose(f"{traits} ulysses-hf deepspeed-adam", **fields)
    return Scenario(id=f"ulysses/hf-{name}", description=f"UlyssesSPAttentionHF: {about}", workload=training)
