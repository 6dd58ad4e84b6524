"""Bugs that DeepSpeed shipped, each with the scenario that should catch it and the reason that it should give."""

import re
from dataclasses import dataclass

from dsparity.runner.launcher import Launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.record import Record
from dsparity.selection import catalogue
from dsparity.versions import specs
from trials import PINNED
from trials.exam.marks import Mark, compared, of_verdict


@dataclass(frozen=True)
class Bug:
    about: str
    bad: str
    #: None while it stands.
    good: str | None
    scenario: str
    reason: str
    #: Whether it breaks no bound, so that it takes a comparison of the two releases.
    relative: bool = False


_GRADIENT = r"^step \d+: gradient of \S+ "
#: Collectives that do not pair up hang, unless gloo notices that their sizes differ.
_OUT_OF_STEP = r"^hang: |out of step"
#: Rank 1 gets 9 heads of 16 back for 6, and may trip on them before gloo stops rank 0.
_WRONG_HEADS = _OUT_OF_STEP + r"|^crash: rank 1 .*shapes cannot be multiplied \(\d+x144 and 96x96\)"

SHIPPED = (
    Bug("stage 2, accumulation", "0.18.2", "0.18.3", "training/stage2-accumulation", _GRADIENT),
    Bug("stage 2, offload, accumulation", "0.15.2", "0.19.0", "training/stage2-cpu-optimizer-accumulation", _GRADIENT),
    Bug("stage 1, bf16, fp32 accumulation", "0.18.5", "0.19.0", "training/stage1-bf16-fp32-accumulation", _GRADIENT),
    Bug("stage 0, bf16, torch's optimizer", "0.18.5", "0.18.6", "zero/stage0-bf16-mlp-torch-adam", _GRADIENT),
    Bug("stage 2, TiledMLP", "0.18.5", "0.18.6", "training/stage2-tiled-mlp", r"gradient of blocks\."),
    Bug(
        "a loss term outside the engine",
        "0.19.5",
        "0.19.6",
        "training/stage2-accumulation-outside-loss",
        r"critic\S+ is scaled by 4 ",
    ),
    Bug(
        "a pipeline, accumulation", "0.19.2", "0.19.3", "training/stage0-accumulation-pipeline", _GRADIENT + "is scaled"
    ),
    Bug(
        "stage 3, a layer skipped in a step",
        "0.19.9",
        "0.20.2",
        "training/stage3-sometimes-unused",
        r"^step 2: gradient of blocks\.2\.\S+ should be zero",
    ),
    Bug(
        "stage 3, a block in two checkpoints",
        "0.19.9",
        "0.20.2",
        "training/stage3-reused-reentrant-checkpointing-tiny-buckets",
        r"^step \d+: gradient of blocks\.0\.",
    ),
    Bug(
        "bf16, a step with no gradient",
        "0.19.7",
        "0.19.8",
        "training/stage1-bf16-fp32-accumulation-masked-step",
        r"^crash: .*AssertionError.*bf16_optimizer.py",
    ),
    Bug("Muon, a matrix on two ranks", "0.19.2", "0.19.3", "training/stage2-muon", r"^step 1: update of \S+weight "),
    Bug("AutoTP, norms on Q and K", "0.19.5", "0.19.6", "training/stage0-autotp-qk-norms", r"gradient of \S+[qk]_norm"),
    Bug("AutoSP, causal loss", "0.19.9", "0.20.2", "autosp/stage1-fp32", _GRADIENT),
    Bug("Ulysses, sequence first", "0.19.6", "0.19.7", "ulysses/sequence-first", r"^crash: .*(Number of heads|shape)"),
    Bug("Ulysses, 6 heads on 2 ranks", "0.16.1", "0.16.2", "ulysses/odd-heads", _WRONG_HEADS),
    Bug(
        "stage 1, fp16, one rank overflows",
        "0.17.6",
        "0.18.0",
        "training/stage1-fp16-overflow",
        _OUT_OF_STEP,
    ),
    Bug("stage 2 on CPU", "0.18.9", "0.19.0", "zero/stage2-fp32-mlp-torch-adam", r"^crash: "),
    Bug("stage 2, 302 tensors", "0.18.6", "0.18.4", "training/stage2-many-tensors", r"^time: ", relative=True),
    Bug(
        "stage 3, a small reduce bucket", "0.17.2", "0.17.3", "training/stage3-nothing-kept", r"reduce-scatters a step"
    ),
    Bug(
        "stage 3, checkpointing", "0.16.7", "0.16.8", "training/stage3-checkpointing-nothing-kept", r"gathered at once"
    ),
)

STANDING = (
    Bug("backward through a fusion adapter", PINNED, None, "multimodal/llava-batch-backward", r"projection\.\S+, cut"),
    Bug(
        "backward through the ViT wrapper",
        PINNED,
        None,
        "multimodal/vit-cls-5patches-backward",
        r"cut at the all-gather",
    ),
    Bug(
        "stage 3, a no_grad forward",
        PINNED,
        None,
        "training/stage3-no-grad-forward-nothing-kept",
        r"gathered at once",
    ),
    Bug("fp16 autocast, fp16 masters", PINNED, None, "autocast/stage2-fp16-masters-mlp", r"unscale FP16 gradients"),
)


def examine(bug: Bug, launcher: Launcher) -> Mark:
    scenario = catalogue()[bug.scenario]
    with open_target(launcher, specs.resolve(bug.bad, None)) as bad:
        if bug.good is None:
            return of_verdict(bug.about, measure(scenario, bad, timed=False), bug.reason, "known")
        with open_target(launcher, specs.resolve(bug.good, None)) as good:
            if bug.relative:
                return compared(bug.about, scenario, good, bad, bug.reason)
            mark, mended = (
                of_verdict(bug.about, measure(scenario, bad), bug.reason),
                measure(scenario, good, timed=False),
            )
    return mark if _is_gone(bug, mended) else Mark(bug.about, False, f"on {bug.good}, {mended.status}: {mended.reason}")


def _is_gone(bug: Bug, record: Record) -> bool:
    """The good release may have other defects of its own, but it must have been judged."""
    stopped = any(fault.kind in ("crash", "hang") for fault in record.faults)
    shows = any(re.search(bug.reason, fault.message) for fault in record.faults)
    return record.status in ("pass", "known", "fail") and not stopped and not shows
