"""DeepCompile's graph scheduler and the passes that follow it, without a GPU."""

from collections.abc import Iterator
from itertools import product

from pydantic import JsonValue

from dsparity.schemas.scenario import Probe, Scenario

QUICK = {"schedule/random-100", "schedule/releasable-first", "schedule/prefetch-incomplete-memory"}

_SHAPES = {"chain": "a chain", "residual": "a chain with skip connections", "random": "a seeded random graph"}
_RULES = {
    "releasable-first": "a parameter that can be released without a further gather goes first, though slower",
    "releasable-first-at-equal-depth": "the releasable parameter goes first when both lie behind two gathers",
    "fewer-gathers-first": "among releasable parameters, fewer gathers before the release win",
    "smaller-first": "among releasable parameters, the smaller goes first, though slower",
    "fallback-less-to-come-first": "where none is releasable, the fewest further bytes win",
    "fallback-smaller-first": "where none is releasable and the further bytes tie, the smaller goes first",
}
_LAYERS = {
    "plain": "Linears, convolutions and attention",
    "viewed": "views of weights",
    "normalized": "norms, whose operators have several results",
    "cast": "weights that are cast",
    "shared": "weights that are used twice",
    "unused": "weights that the forward pass does not read",
    "split": "weights that are cut into pieces",
}
_GAPS = {"operators": "operator profile", "memory": "memory profile alone"}


def scenarios() -> Iterator[Scenario]:
    for shape, size in product(_SHAPES, (10, 100, 1000)):
        description = f"fast_free_schedule on {_SHAPES[shape]} of {size} parameters"
        scenario = _scenario(f"{shape}-{size}", description, "scheduler:WholeGraph", shape=shape, parameters=size)
        yield scenario.replace(large=size == 1000)
    for rule, description in _RULES.items():
        yield _scenario(rule, f"fast_free_schedule: {description}", "scheduler:Contest", rule=rule)

    for kind, layers in _LAYERS.items():
        description = f"Gathers and releases are placed around {layers}"
        workload = Probe(name="schedule.gathering:Gathers", arguments={"kind": kind}, has_steps=False)
        yield Scenario(id=f"schedule/gathers-{kind}", description=description, workload=workload, ranks=1)

    yield _scenario("backfill", "A half-profiled graph is filled with zeros, marked and scheduled", "profiles:Backfill")
    for gap, profile in _GAPS.items():
        description = f"schedule_prefetch leaves the graph alone when the {profile} is incomplete"
        yield _scenario(f"prefetch-incomplete-{gap}", description, "profiles:Prefetch", gap=gap)
        description = f"selective_gather makes nothing persistent when the {profile} is incomplete"
        yield _scenario(f"selective-gather-incomplete-{gap}", description, "profiles:SelectiveGather", gap=gap)

    for ranks in (2, 4):
        description = f"One rank's failed memory profile is everybody's, on {ranks} ranks"
        yield _scenario(f"agreement-{ranks}ranks", description, "profiles:Agreement", grouped=True).replace(ranks=ranks)
    description = "Agreeing on the memory profile issues no collective without a process group"
    yield _scenario("agreement-no-group", description, "profiles:Agreement", grouped=False)

    description = "register_custom_ops keeps Inductor from reusing the graph-safe RNG operator's output"
    yield _scenario("rng-output-never-reused", description, "reuse:RngOutputs")


def _scenario(variant: str, description: str, probe: str, **arguments: JsonValue) -> Scenario:
    workload = Probe(name=f"schedule.{probe}", arguments=arguments)
    return Scenario(id=f"schedule/{variant}", description=description, workload=workload, ranks=1)
