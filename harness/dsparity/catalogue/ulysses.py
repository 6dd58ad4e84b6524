"""Ulysses sequence parallelism on a Llama, against the unsharded model."""

from collections.abc import Iterator

from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import SequenceParallel, Training
from dsparity.training.features.precision import PRECISIONS

QUICK = {"ulysses/stage1-fp32"}

_BASE = Training(model=Llama(), stage=1, sequence=SequenceParallel(method="ulysses"))
_SEQUENCE_FIRST = SequenceParallel(method="ulysses", sequence_first=True)
_THREE_HEADS = Llama(hidden=48, heads=3, kv_heads=3)
_HUGGING_FACE = _BASE.replace(stage=3, sequence=SequenceParallel(method="ulysses-hf"))

#: Variant, description, workload, and the number of ranks where it is fixed.
_CASES: tuple[tuple[str, str, Training, int | None], ...] = (
    *(
        (f"stage{stage}-fp32", f"stage {stage}, fp32", _BASE.replace(stage=stage, zero_init=stage == 3), None)
        for stage in range(4)
    ),
    ("stage2-bf16", "stage 2, bf16", _BASE.replace(stage=2, precision=PRECISIONS["bf16"]), None),
    ("stage3-fp16", "stage 3, fp16", _BASE.replace(stage=3, zero_init=True, precision=PRECISIONS["fp16"]), None),
    ("stage3-ready-model", "stage 3, from a model built without zero.Init", _BASE.replace(stage=3), None),
    ("batch1", "a batch of 1", _BASE.replace(model=Llama(batch=1)), None),
    ("sequence-first", "the sequence-first layout", _BASE.replace(sequence=_SEQUENCE_FIRST), None),
    (
        "sequence-first-batch1",
        "sequence-first, a batch of 1",
        _BASE.replace(model=Llama(batch=1), sequence=_SEQUENCE_FIRST),
        None,
    ),
    ("gqa", "grouped-query attention", _BASE.replace(model=Llama(kv_heads=2)), None),
    ("odd-heads", "3 heads on each rank", _BASE.replace(model=Llama(hidden=96, heads=6, kv_heads=6)), None),
    ("uneven-heads", "3 heads on 2 ranks", _BASE.replace(model=_THREE_HEADS), None),
    (
        "uneven-heads-sequence-first",
        "3 heads on 2 ranks, sequence-first",
        _BASE.replace(model=_THREE_HEADS, sequence=_SEQUENCE_FIRST),
        None,
    ),
    ("masked", "labels masked unevenly across the slices", _BASE.replace(model=Llama(masked=0.375)), None),
    ("sp4", "a sequence split 4 ways", _BASE.replace(sequence=SequenceParallel(method="ulysses", size=4)), 4),
    ("sp2-dp2", "2 replicas of 2 ranks", _BASE, 4),
    (
        "mesh",
        "stage 3, groups made by DeepSpeed from its config",
        _BASE.replace(stage=3, sequence=SequenceParallel(method="ulysses", mesh=True)),
        None,
    ),
    ("compiled-stage1-fp32", "compiled, stage 1, fp32", _BASE.replace(model=Llama(layers=1), compiler="torch"), None),
)
_HUGGING_FACE_CASES: tuple[tuple[str, str, Training, int | None], ...] = (
    ("stage1-fp32", "stage 1, fp32", _HUGGING_FACE.replace(stage=1), None),
    ("stage3-fp32", "stage 3, fp32", _HUGGING_FACE, None),
    (
        "stage3-bf16-gqa",
        "stage 3, bf16, grouped-query attention, labels masked unevenly",
        _HUGGING_FACE.replace(model=Llama(kv_heads=2, masked=0.375), precision=PRECISIONS["bf16"]),
        None,
    ),
    (
        "gathered-loss",
        "stage 3, the losses combined as the Hugging Face Trainer does",
        _HUGGING_FACE.replace(sequence=SequenceParallel(method="ulysses-hf", gathered_loss=True)),
        None,
    ),
    ("sp2-dp2", "stage 3, 2 replicas of 2 ranks", _HUGGING_FACE, 4),
)


def scenarios() -> Iterator[Scenario]:
    for prefix, tested, cases in (
        ("", "DistributedAttention", _CASES),
        ("hf-", "UlyssesSPAttentionHF", _HUGGING_FACE_CASES),
    ):
        for variant, about, training, ranks in cases:
            yield Scenario(
                id=f"ulysses/{prefix}{variant}", description=f"{tested}: {about}", workload=training, ranks=ranks
            )
