"""Which standing defect a user's own failure looks like, and how to avoid it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dsparity.schemas.fault import Fault
from dsparity.schemas.record import Record
from dsparity.schemas.verdict import HALVED_AT_GROWTH
from dsparity.verdicts.signs import KnownDefect


def _stage_0(*dtypes: str) -> Callable[[Any], bool]:
    return lambda training: training["stage"] == 0 and training["precision"]["weights"] in dtypes


def _under(rule: str, *stages: int) -> Callable[[Any], bool]:
    return lambda training: training["optimizer"]["rule"] == rule and training["stage"] in stages


def _under_fp16_autocast(*stages: int) -> Callable[[Any], bool]:
    return lambda training: training["precision"]["autocast"] == "fp16" and training["stage"] in stages


def _always(_training: Any) -> bool:
    """For a crash, whose text is proof enough."""
    return True


#: By defect: whether a training, in its stored form, can meet it; and the way round it.
_ADVICE: dict[str, tuple[Callable[[Any], bool], str]] = {
    "stage0-fp16-loss-not-scaled": (_stage_0("fp16"), "use ZeRO stage 1"),
    "stage0-steps-at-construction": (_stage_0("fp16", "bf16"), "use ZeRO stage 1"),
    "stage0-autocast-reduces-in-fp32": (lambda training: training["stage"] == 0, "use ZeRO stage 1"),
    "gathered-loss-doubles-gradients": (
        lambda training: (training["sequence"] or {}).get("gathered_loss", False),
        "run backward from each rank's own part of the loss, or multiply `gradient_clipping` by the size of the group",
    ),
    "growing-loss-scale-halves-gradients": (
        lambda training: training["stage"] > 0 and "fp16.loss_scale_window" in training["settings"],
        "use a long `loss_scale_window`, a static `loss_scale`, or bf16",
    ),
    "autocast-scale-never-falls": (_under_fp16_autocast(1, 2, 3), "autocast to bf16, or use the `fp16` section"),
    "fp16-autocast-clips-scaled-gradients": (
        lambda training: _under_fp16_autocast(1, 2, 3)(training) and training["clipping"] > 0,
        "autocast to bf16, or use the `fp16` section",
    ),
    "stage0-autocast-misses-skipped-steps": (_under_fp16_autocast(0), "autocast to bf16"),
    "muon-clips-its-update": (
        lambda training: _under("muon", 1, 2, 3)(training) and training["clipping"] > 0,
        "set `gradient_clipping` to 0, since its default is 1",
    ),
    "muon-momentum-keeps-old-scale": (
        lambda training: _under("muon", 1, 2, 3)(training) and training["precision"]["weights"] == "fp16",
        "use bf16",
    ),
    "muon-sees-one-slice": (
        lambda training: _under("muon", 0, 1, 2, 3)(training) and training.get("tensor_ranks"),
        "divide the model by ZeRO, and not by AutoTP",
    ),
    "zenflow-scrambles-matrices": (_under("zenflow", 1, 2), "turn ZenFlow off, or use DeepSpeed 0.19.6"),
    "autosp-cannot-checkpoint": (_always, "turn activation checkpointing off, or use Ulysses"),
    "fp16-masters-cannot-unscale": (_always, "turn off `fp16_master_weights_and_grads` or `torch_autocast`"),
    "stage3-bucket-refuses-repeats": (_always, "checkpoint with `use_reentrant=False`"),
    "clipping-refuses-scalars": (lambda training: training["stage"] == 0, "give the parameter one dimension"),
    "leaf-model-released-early": (_always, "lower `stage3_module_granularity_threshold`"),
    "zero-refuses-torch-schedulers": (_always, "pass the scheduler to `deepspeed.initialize`, and not in the config"),
}


def of_growth(record: Record) -> Iterator[str]:
    if HALVED_AT_GROWTH in record.proofs:
        yield (
            "once in each `loss_scale_window`, as the loss scale grows, DeepSpeed applies half the gradient: the "
            "standing defect growing-loss-scale-halves-gradients (docs/findings.md). That step was held to exactly half"
        )


def notes(record: Record, faults: Sequence[Fault], defects: Sequence[KnownDefect]) -> Iterator[str]:
    """A defect's figures follow from its own scenarios' config, so only the kind of fault is asked for here."""
    for defect in defects if record.workload.get("kind") == "training" and not record.evidence.culprit else ():
        fits, way = _ADVICE.get(defect.name, (lambda _: False, ""))
        signs = [sign.replace(factor=None, steps=None, size=None) for sign in defect.signs]
        if defect.stands_in(record) and fits(record.workload) and any(s.fits(one) for s in signs for one in faults):
            yield f"this looks like the standing defect {defect.name} (docs/findings.md). To avoid it, {way}"
    training: Any = record.workload
    ignores_count = training.get("loop") == "trainer" and training["model"].get("counts_tokens") is False
    if ignores_count and record.evidence.culprit:
        yield (
            "this model ignores the Trainer's `num_items_in_batch`, so transformers sums its micro-batches "
            "(docs/findings.md). To avoid it, set `model.accepts_loss_kwargs = False`"
        )
