"""What real runs do: traits of the recipe, the model and the loop. options.py has those of the config."""

from typing import Any

from dsparity.catalogue.composing import Trait
from dsparity.catalogue.parts import PRECISIONS
from dsparity.records.models import Quirk
from dsparity.records.training import Habit

ZERO = "stage1|stage2|stage3"
#: What `Trait.apart` most often says.
RECENT = "older releases lack it"

_OFFLOADED = "stage2 cpu-optimizer"
_EVERYWHERE = ("stage1", "stage2", "stage3", _OFFLOADED)
_ACCUMULATING = tuple(f"{context} accumulation" for context in _EVERYWHERE)


def _quirk(name: Quirk, about: str, **more: Any) -> Trait:
    return Trait(name, about, {"model": {"quirks": (name,)}}, **{"alone": ("stage2", "stage3"), **more})


def _habit(name: Habit, about: str, **more: Any) -> Trait:
    return Trait(name, about, {"habits": (name,)}, **more)


def _optimizer(name: str, about: str, fields: dict[str, Any], **more: Any) -> Trait:
    return Trait(name, about, {"optimizer": {"source": "deepspeed", **fields}}, "optimizer", **more)


def _schedule(name: str, kind: str, **params: Any) -> Trait:
    return Trait(
        name, f"the {kind} schedule", {"schedule": {"type": kind, "params": params}}, "schedule", alone=("stage2",)
    )


#: Every scenario has one trait of each of these axes, and every valid choice of the four is in the array.
CORE = (
    *(Trait(f"stage{stage}", f"stage {stage}", {"stage": stage}, "stage") for stage in range(4)),
    Trait("fp32", "", axis="precision"),
    *(Trait(name, name, {"precision": PRECISIONS[name].model_dump()}, "precision") for name in ("bf16", "fp16")),
    Trait("autocast", "bf16 autocast", {"precision": {"autocast": "bf16"}}, "precision"),
    Trait("no-offload", "", axis="offload"),
    Trait("cpu-optimizer", "the optimizer on the CPU", {"offload_optimizer": "cpu"}, "offload", ZERO),
    Trait(
        "cpu-both",
        "optimizer and parameters on the CPU",
        {"offload_optimizer": "cpu", "offload_parameters": "cpu"},
        "offload",
        "stage3",
    ),
    Trait("one-batch", "", axis="accumulation"),
    Trait("accumulation", "4 accumulation steps", {"accumulation": 4}, "accumulation", alone=("stage0", *_EVERYWHERE)),
)

MODEL = (
    _quirk("odd-sizes", "sizes that the ranks do not divide"),
    _quirk("many-tensors", "302 small tensors", apart="it is slow"),
    _quirk("scalar", "a parameter of no dimensions", alone=("stage2", "stage3", "stage0 clipping")),
    _quirk("tied", "a head tied to the embedding"),
    _quirk("reused", "a block that runs twice"),
    _quirk("frozen", "frozen layers"),
    _quirk("frozen-embedding", "a frozen first layer"),
    _quirk("unused", "a block that never runs"),
    _quirk("sometimes-unused", "a block skipped in some micro-batches", alone=(*_EVERYWHERE, *_ACCUMULATING)),
    _quirk("buffers", "float and integer buffers", alone=()),
    _quirk("nested-output", "blocks that return a dict", alone=("stage3",)),
    _quirk("live-logits", "logits returned with their graph, beside the loss", alone=_ACCUMULATING[1:3]),
    _quirk("outside-loss", "a loss term computed outside the engine", alone=_ACCUMULATING[:3]),
    _quirk(
        "overflow",
        "an overflow in one tensor on one rank",
        needs="fp16",
        alone=tuple(f"{context} fp16" for context in _EVERYWHERE),
    ),
    _quirk("checkpointing", "activation checkpointing", axis="recompute", alone=("stage2", "stage3 nothing-kept")),
    _quirk("reentrant-checkpointing", "reentrant activation checkpointing", axis="recompute"),
    _quirk("deepspeed-checkpointing", "DeepSpeed's activation checkpointing", axis="recompute"),
    _quirk(
        "tiled-mlp", "TiledMLP", axis="recompute", apart=RECENT, alone=("stage0", *_EVERYWHERE, *_ACCUMULATING[1:3])
    ),
    Trait("zero-init", "built under zero.Init", {"zero_init": True}, needs="stage3"),
    Trait(
        "pipeline",
        "two pipeline stages",
        {"pipeline": True},
        needs="stage0|stage1",
        apart="its engine has a loop of its own",
        alone=(
            "stage0",
            *(f"stage{stage} accumulation{more}" for stage in (0, 1) for more in ("", " bf16", " clipping")),
            "stage1 accumulation fp16",
            "stage1 accumulation resume",
        ),
    ),
)

OPTIMIZER = (
    _optimizer("deepspeed-adam", "DeepSpeed's AdamW", {}),
    _optimizer("adam-l2", "DeepSpeed's Adam, with weight decay in the gradient", {"rule": "adam"}),
    _optimizer("sgd", "SGD with momentum", {"rule": "sgd", "lr": 0.05}),
    _optimizer("lion", "DeepSpeed's Lion", {"rule": "lion"}, apart="it needs a native build", alone=(_OFFLOADED,)),
    Trait("clipping", "clipping that bites", {"clipping": 0.125}, alone=("stage0", *_EVERYWHERE)),
    _habit("groups", "three parameter groups", alone=("stage2", "stage3")),
    _schedule("warmup", "WarmupLR", warmup_min_lr=5e-4, warmup_max_lr=3e-3, warmup_num_steps=3),
    _schedule(
        "warmup-decay",
        "WarmupDecayLR",
        warmup_max_lr=3e-3,
        warmup_num_steps=2,
        warmup_type="linear",
        total_num_steps=40,
    ),
    _schedule("warmup-cosine", "WarmupCosineLR", warmup_min_ratio=0.25, warmup_num_steps=2, total_num_steps=8),
    _schedule("one-cycle", "OneCycle", cycle_min_lr=1e-3, cycle_max_lr=4e-3, cycle_first_step_size=3),
    _schedule("range-test", "LRRangeTest", lr_range_test_min_lr=1e-3, lr_range_test_step_size=2),
    _schedule("step-lr", "StepLR", step_size=2, gamma=0.5),
)

_STYLE: dict[str, Any] = {"axis": "backward", "needs": "accumulation"}
_NEW_STYLE = _STYLE | {"apart": RECENT}

LOOP = (
    _habit("accumulation-by-hand", "accumulation boundaries set by hand", **_STYLE, alone=_ACCUMULATING),
    _habit("own-averaging", "a loss that the loop averages itself", **_STYLE),
    _habit("no-sync", "no_sync", **_NEW_STYLE, alone=("stage0 accumulation", "stage1 accumulation")),
    _habit("unmanaged-accumulation", "accumulation that `step` ends", **_NEW_STYLE, alone=_ACCUMULATING),
    _habit("coalesced-reduction", "one reduction for all micro-batches", **_NEW_STYLE, alone=_ACCUMULATING),
    _habit(
        "direct-backward",
        "`loss.backward()` in place of the engine's",
        axis="backward",
        apart=RECENT,
        needs=ZERO,
        alone=(*_ACCUMULATING, "stage2 fp16", "stage3 bf16", "stage2 accumulation live-logits"),
    ),
    _habit(
        "two-backwards",
        "two backward passes through a retained graph",
        axis="backward",
        alone=(*_EVERYWHERE, "stage1 deepspeed-checkpointing"),
    ),
    _habit("two-forwards", "two forward passes behind one loss", alone=("stage2", "stage3")),
    _habit("no-grad-forward", "a no_grad forward before backward", alone=("stage3", "stage3 nothing-kept")),
    _habit("evaluation", "evaluation between steps", alone=("stage3",)),
    _habit("zero-grad", "a needless zero_grad"),
    _habit("empty-cache", "empty_partition_cache between steps", needs="stage3"),
    _habit(
        "offload-states",
        "state offloaded and reloaded between steps",
        apart=RECENT,
        alone=tuple(f"stage{stage} bf16 deepspeed-adam" for stage in (1, 2, 3)),
    ),
    _habit("rewrite-weights", "weights and moments read and written back", needs=ZERO, alone=("stage2 groups",)),
    _habit("read-gradients", "gradients and their norm read", alone=(*_EVERYWHERE, "stage2 round-robin")),
    _habit("edit-gradients", "gradients edited", apart=RECENT, alone=(*_EVERYWHERE, "stage2 bf16", "stage3 fp16")),
    _habit("export", "weights exported", needs=ZERO, alone=("stage2 bf16", "stage3 bf16", "stage1 frozen")),
    Trait("resume", "saved and resumed", {"resume": "checkpoint"}, "resume", alone=("stage0", *_EVERYWHERE)),
    Trait(
        "universal",
        "saved on one more rank, and resumed from a universal checkpoint",
        {"resume": "universal"},
        "resume",
        ZERO,
        alone=("stage1 bf16", "stage2", "stage3", "stage3 odd-sizes", "stage2 groups"),
        apart="it is slow",
    ),
)
