"""Trainings in which DeepSpeed's streams can race: those of the training family, on a GPU's branches."""

from collections.abc import Iterator

from dsparity.catalogue.parts import MODELS
from dsparity.catalogue.training import of_traits
from dsparity.catalogue.variants import on_ranks, variant
from dsparity.schemas.scenario import Scenario

QUICK = {
    "streams/stage2-overlap-tight-buckets",
    "streams/stage2-overlap-tiny-buckets-llama",
    "streams/stage2-overlap-several-streams",
    "streams/stage3-side-stream",
}

#: How gradients get into a bucket, onto the wire and back.
_REDUCTIONS = (
    *("", "tight-buckets", "tiny-buckets", "scattered-gradients", "no-reduce-scatter", "bf16-wire"),
    *("bf16 accumulation", "fp16 clipping", "side-stream", "several-streams"),
)
_OFFLOADS = ("", "bf16 accumulation", "accumulation clipping tiny-buckets", "scattered-gradients", "unpinned")
#: What else reads or moves gradients and state.
_BESIDE = ("muon", "read-gradients", "edit-gradients", "bf16 deepspeed-adam offload-some-states")
#: On a CPU, the optimizer of the part that is not offloaded never steps.
_PARTLY_OFFLOADED = ("bf16", "clipping accumulation", "bf16 resume", "groups warmup")
_BY_STAGE = {
    "stage1 overlap": ("", "tight-buckets", "bf16 accumulation", "side-stream", "cpu-optimizer accumulation"),
    "stage2 overlap": (
        *(*_REDUCTIONS, "bucket-per-rank", "scattered-gradients no-reduce-scatter", "offload-states deepspeed-adam"),
        *(*_BESIDE, "bf16 accumulation scattered-gradients fp32-accumulation"),
        *(f"cpu-optimizer {more}" for more in _OFFLOADS),
    ),
    "stage2": ("", "cpu-optimizer accumulation"),
    "stage3": (
        *(*_REDUCTIONS, "no-overlap", "everything-kept", "persistence", "sequential-gathers", "free-running"),
        *("checkpointing", "bf16 zero-init hpz", "offload-states deepspeed-adam", "bf16 cpu-both accumulation"),
        *(*_BESIDE, "edit-together", "reordered everything-kept", "unused", "bf16 cpu-optimizer deepspeed-adam"),
        "cpu-both unpinned-weights",
        *(f"cpu-optimizer {more}" for more in _OFFLOADS),
        *(f"cpu-optimizer deepspeed-adam partial-offload {more}" for more in _PARTLY_OFFLOADED),
    ),
}
#: It has no biases, so backward allocates between the reductions of two weights that are larger than a bucket.
_ON_A_LLAMA = ("stage1 overlap tiny-buckets", "stage2 overlap tiny-buckets", "stage3 tiny-buckets")


def scenarios() -> Iterator[Scenario]:
    yield from (_scenario(f"{stage} {names}") for stage, cases in _BY_STAGE.items() for names in cases)
    yield from on_ranks(_scenario("stage3 cpu-both"), 1)
    yield from (variant(_scenario(names), "llama", "a Llama", model=MODELS["llama"]) for names in _ON_A_LLAMA)


def _scenario(names: str) -> Scenario:
    one = of_traits([*names.split(), "prefetched"])
    return one.replace(id=one.id.replace("training/", "streams/").removesuffix("-prefetched"))
