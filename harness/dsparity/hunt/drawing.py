"""Valid trainings at random, and the smaller ones that a failing one might do with."""

import functools
from collections.abc import Collection, Iterator
from random import Random

from dsparity.catalogue.draws import Draw
from dsparity.catalogue.traits import CLASHES, CORE, CORE_AXES, TRAITS
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, zero
from dsparity.training.features.registry import Features

#: These take minutes to compile or build, only ever show a known defect, or do not run DeepSpeed.
NEVER = {"autosp", "lion", "many-tensors", "overlapped-step", "growing-scale", "fsdp2", "client-state-kept"}
#: These change nothing that another trait could meet.
NEVER |= {"adam-defaults", "muon-defaults", "command-line", "lazy-parameters"}
#: What the harness itself cannot put together.
_UNFIT = (
    "running-statistics two-forwards|no-grad-forward|abandoned-forward|ragged|universal|grown",
    "bf16-base|transposed|channels-last zero-init",
    "ragged idle-experts|dropped-tokens|experts",
    "unused-on-one-rank sometimes-unused",
    "every-parameter-used unused|sometimes-unused|unused-on-one-rank",
    "muon|rmsprop|nadam rewrite-weights|offload-states|universal|grown",
    "frozen-in-groups|empty-group|reversed-groups|tensor-rate autoep|experts",
    "critic ramped-batch|accumulation-by-hand|no-sync|coalesced-reduction|discarded-gradients|rolled-back",
    "earlier-engine|critic unmanaged-accumulation|leaf-modules|muon|reflow",
    "mixed-backward live-logits",
    "muon edit-gradients|edit-shards|edit-together",
    "shared-matrix sometimes-unused|unused-on-one-rank|tiled-mlp",
    "running-statistics discarded-gradients|rolled-back|reloading",
    "every-parameter-used unused-output|frozen-for-a-step",
    "dropout tiled-mlp|transposed|channels-last",
    "inner-gradient inference-mode|two-backwards",
    "left-out frozen-in-groups|warm-start|fresh-optimizer|clipping|muon",
    "sparse clipping|groups|empty-group|one-cycle|stair-cycle",
    "frozen-for-a-step teacher|two-forwards|shared-matrix",
    "discarded-gradients two-backwards|accumulation-by-hand|no-sync|coalesced-reduction",
    "all-given frozen-in-groups|left-out",
    "mostly-frozen groups|overflow|reentrant-checkpointing|deepspeed-checkpointing|tiled-mlp|frozen-for-a-step|sparse",
    "mostly-frozen shared-matrix|tiled-linear|gradient-hook",
    "tiled-linear|parametrized zero-init",
    "universal-warm-start resume|universal|grown|reshaped|reloading|rolled-back|earlier-engine|critic",
    "offloaded-later nvme-optimizer|reflow|superoffload|zenflow|retained-partition|partial-offload",
    "restaged universal",
    "offload-states|offload-some-states cpu-both",
    "eval-mode dropout|running-statistics|cast-inputs",
    "steps-counted rolled-back",
    "copied autotp|autoep|ulysses|parametrized|outside-loss",
    "adagrad|amsgrad rewrite-weights|offload-states|edit-shards",
)
#: Each takes the loop or the model over, so that the harness follows it only with its own partners.
_CHOOSY = ("trainer", "accelerate", "ulysses-hf", "zenflow", "pipeline", "experts", "output-backward", "own-cast")
_WITH_A_PIPELINE = (
    *("clipping", "resume", "odd-sizes", "frozen", "deepspeed-adam", "sgd", "warmup", "tiny-buckets"),
    *("tied", "checkpointing", "evaluation", "logged"),
)
_FORBIDDEN = [[set(word.split("|")) for word in clash.split()] for clash in (*CLASHES, *_UNFIT)]
_SIZES = {
    "reduce_bucket_size": "stage1|stage2|stage3",
    "allgather_bucket_size": "stage1|stage2",
    **dict.fromkeys(("sub_group_size", "stage3_prefetch_bucket_size", "stage3_max_live_parameters"), "stage3"),
    **dict.fromkeys(("stage3_max_reuse_distance", "stage3_param_persistence_threshold"), "stage3"),
}
#: What a failure may do with in a trait's place, so that one defect is shrunk to one training.
_PLAINER = {
    **{"cpu-both": "cpu-optimizer", "cpu-optimizer": "no-offload", "accumulation": "one-batch"},
    **{"grown": "universal", "reshaped": "universal", "universal": "resume", "mixed-backward": "direct-backward"},
    **{"export-script": "export", "offload-some-states": "offload-states", "universal-warm-start": "warm-start"},
    **dict.fromkeys(("edit-together", "edit-shards"), "edit-gradients"),
    **dict.fromkeys(("mostly-frozen", "frozen-embedding", "bf16-base"), "frozen"),
    **dict.fromkeys(("bf16", "fp16", "autocast"), "fp32"),
    **{f"stage{stage}": f"stage{stage - 1}" for stage in (3, 2, 1)},
}
_MOST_TRAITS, _TRIES = 14, 200


def fresh(random: Random, device: Device) -> Draw:
    while True:
        core = {random.choice([name for name in TRAITS if TRAITS[name].axis == axis]) for axis in CORE_AXES}
        # fp32 has the sharpest bounds, and most users are on ZeRO.
        wanted = (0.3 if "stage0" in core else 1) * (1 if "fp32" in core else 0.4)
        draw = Draw(traits=(), ranks=random.choice((1, 2, 2, 2, 2, 3, 3, 4))).with_traits(core)
        if random.random() < wanted and is_valid(draw):
            return varied(draw, random, device, random.randint(5, _MOST_TRAITS))


def varied(draw: Draw, random: Random, device: Device, changes: int = 3) -> Draw:
    for _ in range(_TRIES):
        if changes and (other := _changed(draw, random, device)) != draw and is_valid(other):
            draw, changes = other, changes - 1
    return draw


def is_valid(draw: Draw) -> bool:
    names = set(draw.traits)
    if any(all(names & words for words in clash) for clash in _FORBIDDEN):
        return False
    for name in names.intersection(_CHOOSY):
        partners = TRAITS[name].only_with or _WITH_A_PIPELINE
        if not names <= {name, *CORE, *partners} | (
            {"sometimes-unused", "empty", "scalar"} if name == "experts" else set()
        ):
            return False
    try:
        training = draw.scenario("hunt/draw").workload
    except UsageError:
        return False
    assert isinstance(training, Training)
    features = Features(training)
    fewest = min(draw.ranks + segment.extra_ranks for segment in features.segments())
    fixed = {TRAITS[name].ranks for name in names - {"grown"}} - {None}
    divides = draw.ranks % features.mesh.model_ranks == 0 and not (features.mesh.model_ranks > 1 and "grown" in names)
    plain = training.accumulation > 1 or not draw.accumulation
    reshapes = "reshaped" not in names or features.mesh.model_ranks == 2 or "hpz" in names
    steady = "hpz" not in names or names.isdisjoint(("universal", "grown"))
    return fewest > 0 and fixed <= {draw.ranks} and divides and plain and reshapes and steady


def smaller(draw: Draw) -> Iterator[tuple[str, Draw | None]]:
    """Much at once to begin with, since most of a draw has no part in its failure."""
    names = set(draw.traits)
    extras = [name for name in draw.traits if name not in CORE]
    bare = draw.replace(sizes=None, settings={}, accumulation=None)
    # Fewer ranks come first, since they make every later try cheaper.
    found = [(f"more than {ranks} ranks", draw.replace(ranks=ranks)) for ranks in (1, 2) if draw.ranks > ranks]
    found.append(("its numbers", bare))
    for half in (extras[::2], extras[1::2]) if len(extras) > 3 else ():
        found.append((f"{half}", draw.with_traits(names - set(half))))
    found += [(name, draw.with_traits(names - {name})) for name in extras]
    found += [
        (key, draw.replace(settings={k: v for k, v in draw.settings.items() if k != key})) for key in draw.settings
    ]
    found += [("its sizes", draw.replace(sizes=None)), ("its count", draw.replace(accumulation=None))]
    for old, new in _PLAINER.items():
        other = draw.replace(accumulation=None) if old == "accumulation" else draw
        found += [(f"{old}, and with {new}", other.with_traits(names - {old} | {new}))] * (old in names)
    return ((name, rest if rest != draw and is_valid(rest) else None) for name, rest in found)


def at_stages_up_to(shrunk: Draw, first: Draw) -> tuple[Draw, ...]:
    """The shrunk draw at the stages that shrinking came down through."""
    low, high = (next(name for name in draw.traits if TRAITS[name].axis == "stage") for draw in (shrunk, first))
    between = (name for name in TRAITS if TRAITS[name].axis == "stage" and low < name <= high)
    return tuple(_with(shrunk, {name}) for name in between)


def contains(draw: Draw, part: Draw) -> bool:
    """Whether it has all that a shrunk failure needs, so that it would only fail again."""
    needed = {name for name in part.traits if TRAITS[name].change and not name.startswith("stage")}
    same_stage = any(name.startswith("stage") for name in set(draw.traits) & set(part.traits))
    numbers = part.settings.keys() <= draw.settings.keys() and bool(draw.sizes or not part.sizes)
    return same_stage and needed <= set(draw.traits) and numbers and draw.ranks >= min(part.ranks, 3)


def _changed(draw: Draw, random: Random, device: Device) -> Draw:
    names, chance = set(draw.traits), random.random()
    if chance < 0.12:
        key = random.choice([key for key, stages in _SIZES.items() if names & set(stages.split("|"))] or [""])
        size = 2 * round(2 ** random.uniform(5, 15))
        return draw.replace(settings=draw.settings | zero(**{key: size})) if key else draw
    if chance < 0.18:
        return draw.replace(sizes=(random.randint(17, 50), random.randint(8, 40), random.randint(8, 70)))
    if chance < 0.22:
        return draw.replace(accumulation=random.choice((2, 3, 5))) if "accumulation" in names else draw
    if chance < 0.3 or len(names) > len(CORE_AXES) + _MOST_TRAITS:
        return draw.with_traits(names - {random.choice(draw.traits)} | (names & CORE))
    trait = TRAITS[random.choice(_pool(device))]
    # One that is kept out of the covering array says by its scenarios what it goes with.
    context = random.choice(trait.tried_with).split() if trait.excluded and trait.tried_with else []
    added = {trait.name, *(name for name in context if not name.startswith("stage"))}
    return _with(draw, added).replace(ranks=trait.ranks or draw.ranks)


def _with(draw: Draw, added: Collection[str]) -> Draw:
    axes = {TRAITS[name].axis for name in added} - {""}
    return draw.with_traits({*added, *(name for name in draw.traits if TRAITS[name].axis not in axes)})


@functools.cache
def _pool(device: Device) -> list[str]:
    usable = (
        trait
        for name, trait in TRAITS.items()
        if name not in NEVER and trait.excluded != KNOWN_DEFECT and trait.runs_on(device)
    )
    # The covering array has every pair of the others already.
    return [trait.name for trait in usable for _ in range(2 if trait.excluded == AWKWARD else 1)]
