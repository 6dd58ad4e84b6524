"""What real runs do: each trait on its own, and a covering array that has every pair of them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import product

from dsparity.catalogue import covering
from dsparity.catalogue.traits import CORE, REFUSALS, TRAITS, core_first, ordered, scenario_of
from dsparity.catalogue.variants import on_ranks, variant
from dsparity.schemas.scenario import Probe, Scenario
from dsparity.schemas.trait import BUCKETS

QUICK = {
    "training/stage2-accumulation",
    "training/stage2-many-tensors",
    "training/stage3-accumulation-sometimes-unused",
    "training/stage3-resume",
}
#: On 4 ranks each has a data axis beside its own.
_MESHES = ("stage1 autotp", "stage3 autotp", "stage2 experts", "stage3 autoep", "stage1 ulysses")
#: Awkward traits that are sound together, and the settings, each with code of its own, in which they are so tried.
_AWKWARD_MODEL = "odd-sizes scalar tied frozen one-element parameter-list aliased unused-output"
_PATHS = (
    *("stage1 bf16 accumulation fp32-accumulation", "stage2 cpu-optimizer aligned", "stage2 fp16 round-robin"),
    *(
        "stage0 empty",
        "stage1 empty",
        "stage3 bf16 hpz",
        "stage3 sequential-gathers",
        "stage3 sub-groups cpu-both",
        "stage3 zero-init",
    ),
    *("stage3 autocast bf16-base", "stage3 autocast everything-kept persistence bf16-base"),
)
#: Three or more traits that together reach code of their own, which no pair of them does.
_TOGETHER = (
    *(f"stage{stage} {path} ulysses" for stage in (1, 2) for path in ("no-reduce-scatter", "scattered-gradients")),
    *("stage2 no-reduce-scatter predivide ulysses", "stage2 no-reduce-scatter tiny-buckets"),
    *(f"stage{stage} cpu-optimizer accumulation sometimes-unused clipping" for stage in (1, 2, 3)),
    *(f"stage{stage} cpu-optimizer clipping {mesh}" for stage in (2, 3) for mesh in ("autotp", "autoep")),
    "stage2 cpu-optimizer accumulation sometimes-unused clipping retained-partition",
    *(f"stage{stage} direct-backward two-forwards" for stage in (1, 2, 3)),
    *(f"{place} accumulation unmanaged-accumulation edit-gradients" for place in ("stage2", "stage2 cpu-optimizer")),
    "stage1 bf16 frozen fp32-accumulation frozen-in-groups",
    *(f"stage{stage} autocast fp16-autocast muon" for stage in (2, 3)),
    *("stage1 bf16 resume fp32-accumulation adagrad", "stage3 zero-init bypassed-hooks"),
    "stage3 accumulation reentrant-checkpointing one-element",
    *(f"stage{stage} accumulation overlap module-call" for stage in (1, 2)),
    *("stage1 accumulation outside-loss tiny-buckets overlap", "stage2 tiled-mlp ragged"),
    "stage3 nested-output leaf-modules",
    *(f"stage{stage} scalar universal" for stage in (1, 2, 3)),
    *("stage0 timers failed-forward", "stage0 timers module-call", "stage3 nothing-kept profiled recurrent"),
    "stage3 cpu-optimizer nvme-optimizer rolled-back",
    *(
        f"stage3 cpu-optimizer {more} nvme-optimizer"
        for more in ("fresh-optimizer", "groups", "groups fresh-optimizer")
    ),
    *("stage3 bf16 odd-sizes one-bucket bf16-wire", "stage3 odd-sizes one-bucket bf16-wire"),
    *("stage2 timers experts logged", "stage0 autotp masked-step sharded-head"),
    *(f"stage0 autocast overflow {more} fp16-autocast" for more in ("warmup", "resume")),
    "stage2 autocast read-gradients fp16-autocast",
    *("stage3 universal sub-groups", "stage3 failed-forward generating", "stage3 failed-forward gathering"),
    *("stage1 bf16 clipping fp32-accumulation experts", "stage1 accumulation direct-backward autotp"),
    *(f"{path} experts fresh-optimizer" for path in ("stage2", "stage1 bf16 fp32-accumulation")),
    *("stage1 bf16 offload-states fp32-accumulation", "stage0 resume autotp python-writer"),
)
#: Without ZeRO, 16 bits have two wrappers of their own. Known defects keep them out of the covering array.
_WITHOUT_ZERO = ("fp16 overflow {}", "fp16 {} static-scale", "fp16 {} resume", "bf16 {} clipping")
#: What a loop may do under any mesh.
_ANY_MESH = "profiled logged timers saving"
_OTHER_MESHES = ("stage2 ulysses", "stage2 ulysses-hf", "stage1 autotp", "stage2 experts", "stage2 autoep")
#: The ways of `models/constructions.py`.
_CONSTRUCTIONS = {
    "own_values": "with the values that its constructors give",
    "applied": "and filled by `apply`",
    "skipped": "with a layer from `skip_init`",
    "chained": "with a layer that `apply` returns",
    "nested": "in nested contexts",
    "copied": "with a layer that is a deep copy",
    "grown": "with a layer that is then grown",
    "replaced": "with a weight that is then replaced",
    "afterwards": "which is given it whole",
}


def scenarios() -> Iterator[Scenario]:
    for trait in TRAITS.values():
        for context in trait.tried_with:
            yield of_traits([*context.split(), trait.name])
    # A refusal may come only with a full bucket, and the same training be silently wrong with a larger one.
    for words, text in REFUSALS.items():
        for chosen in product(*(word.split("|") for word in dict.fromkeys([*words.split(), BUCKETS]))):
            yield of_traits(chosen).replace(refusal=text)
    for row in covering.rows():
        digest = hashlib.sha256(" ".join(sorted(row)).encode()).hexdigest()[:6]
        yield of_traits(ordered(row)).replace(id=f"{of_traits(row & CORE).id}-mix-{digest}")
    for pile, contexts, word in ((_AWKWARD_MODEL, _PATHS, "awkward"), (_ANY_MESH, _OTHER_MESHES, "watched")):
        for context in contexts:
            yield of_traits(f"{context} {pile}".split()).replace(id=f"{of_traits(context.split()).id}-{word}")
    for names, optimizer in product(_WITHOUT_ZERO, ("", "deepspeed-adam")):
        yield of_traits(f"stage0 {names.format(optimizer)}".split())
    yield from (of_traits(names.split()) for names in _TOGETHER)
    yield from _beyond_traits()
    for names, ranks in (
        ("stage2 accumulation odd-sizes", 1),
        ("stage2 accumulation odd-sizes", 4),
        ("stage3 odd-sizes scalar", 4),
        *((f"stage{stage} groups one-element tiny-group resume", 4) for stage in (2, 3)),
        ("stage1 accumulation pipeline", 4),
        *((f"{more} {mesh}", 4) for mesh in _MESHES for more in ("accumulation clipping", "resume")),
        ("stage1 export ulysses", 4),
    ):
        yield from on_ranks(of_traits(names.split()), ranks)


def _beyond_traits() -> Iterator[Scenario]:
    for names in ("stage0 autotp", "stage2 muon"):
        yield variant(of_traits(names.split()), "compiled", "compiled", compiler="torch")
    # A head that is not tied meets a known defect once its graph is in Inductor's cache, as it is after a resume.
    for names in ("stage1 autotp qk-norms tied-head", "stage1 resume autotp"):
        yield variant(of_traits(names.split()), "deepcompile", "compiled by DeepCompile", compiler="deepcompile")
    yield of_traits(["stage3", "export", "autoep"]).replace(refusal="*is not supported for AutoEP with ZeRO Stage 3*")
    for name, within in (("between", False), ("within", True)):
        yield Scenario(
            id=f"training/domino-{name}-layers",
            description=f"Domino's transformer, overlapping {name} layers",
            workload=Probe(name="domino:Domino", arguments={"within_layers": within}),
        )
    for way, about in _CONSTRUCTIONS.items():
        for dtype in ("fp32", "bf16"):
            yield Scenario(
                id=f"training/zero-init-{way.replace('_', '-')}-{dtype}",
                description=f"A model built under zero.Init in {dtype}, {about}",
                workload=Probe(name="construction:Construction", arguments={"way": way, "dtype": dtype}),
            )
    yield Scenario(
        id="training/zero-init-around-the-engine",
        description="A model and its engine, both built under zero.Init",
        workload=Probe(
            name="construction:Construction", arguments={"way": "own_values", "dtype": "bf16", "engine_inside": True}
        ),
    )
    for name in ("Muon", "SingleDeviceMuon", "MuonWithAuxAdam", "SingleDeviceMuonWithAuxAdam"):
        yield Scenario(
            id=f"training/{re.sub('(?<!^)(?=[A-Z])', '-', name).lower()}-class",
            description=f"DeepSpeed's {name}, without an engine",
            workload=Probe(name="muon_classes:MuonClass", arguments={"name": name}),
        )
    for method, about, reductions in (
        ("tiled", "TiledFusedLogitsLoss", ("sum",)),
        ("sequence-tiled", "A loss through sequence_tiled_compute", ("sum",)),
        ("vocabulary", "Cross entropy over a divided vocabulary", ("mean", "none", "sum")),
        ("divided-rows", "Cross entropy over a divided sequence", ("mean", "sum")),
        ("gathered-rows", "Cross entropy over a divided sequence, gathered", ("none",)),
        ("fused-rows", "A head and its cross entropy, fused, over a divided sequence", ("mean",)),
        ("fused-vocabulary", "A head and its cross entropy, fused, over a divided vocabulary", ("mean", "none")),
    ):
        for reduction, weight in product(reductions, (0.25, 1.0) if method == "tiled" else (0.25,)):
            yield Scenario(
                id=f"training/{method}-loss-{reduction}{'' if weight == 1 else '-weighted'}",
                description=f"{about}, with the reduction {reduction} and a weight of {weight:g}",
                workload=Probe(
                    name="losses:Loss", arguments={"method": method, "reduction": reduction, "weight": weight}
                ),
                ranks=2 if method.endswith("rows") else None,
            )


def of_traits(names: Iterable[str]) -> Scenario:
    """Its id names the core traits, and then the others in the order given."""
    named = [name for name in core_first(names) if TRAITS[name].change]
    return scenario_of(f"training/{'-'.join(named)}", named, (TRAITS[name].about for name in named))
