"""The life of a model around its steps, through DeepSpeed, `transformers` and PEFT."""

from collections.abc import Iterator
from itertools import product

from pydantic import JsonValue

from dsparity.schemas.scenario import Probe, Scenario

QUICK = {"life/stage2-frozen-critic"}

_ALL = ("llama", "gpt2", "bert", "mixtral", "t5")
#: The ways of `probes/life/building.py`, and the architectures that each is tried on.
_WAYS = {
    "from-config": ("built from its config", _ALL),
    "pretrained": ("loaded", _ALL),
    "new-head": ("loaded with a new head", ("llama", "bert")),
    "resized": ("loaded and given more tokens", ("llama", "bert", "mixtral")),
    "adapter": ("loaded and given a LoRA adapter", ("llama", "gpt2")),
    "saved-adapter": ("loaded with a saved adapter", ("llama",)),
}
#: Those of `probes/life/programs.py`.
_PROGRAMS = {
    "unfreezing": "a layer unfrozen after the first step",
    "unfreezing-anew": "a layer unfrozen, with a new engine",
    "alternating": "two layers that are frozen in turn, from one micro-batch to the next",
    "gan": "a generator that learns through its critic's engine",
    "generator-first": "a generator that learns through its critic's engine, before the critic does",
    "frozen-critic": "a generator that learns through a critic, which is frozen meanwhile",
    "chained": "two engines trained by one loss",
}


def scenarios() -> Iterator[Scenario]:
    for way, (about, names) in _WAYS.items():
        for name in names:
            words = f"A {name} model {about} under stage 3, against the same without it"
            yield _scenario(f"stage3-{name}-{way}", words, "building:Building", architecture=name, way=way)
    for stage, name in ((2, "llama"), (3, "llama"), (3, "mixtral")):
        words = f"Stage {stage}, a {name} model saved by the Trainer"
        yield _scenario(f"stage{stage}-{name}-saved", words, "saving:Saving", architecture=name, stage=stage)
    for stage, head in ((2, False), (3, False), (3, True)):
        name = f"stage{stage}-llama-adapter{'-and-head' if head else ''}-saved"
        words = f"Stage {stage}, a LoRA adapter{' and a head' if head else ''} saved by the Trainer"
        yield _scenario(name, words, "saving:Saving", architecture="llama", stage=stage, adapter=True, head=head)
    for stage, (program, about) in product(range(4), _PROGRAMS.items()):
        yield _scenario(
            f"stage{stage}-{program}", f"Stage {stage}, {about}", "phases:Phases", program=program, stage=stage
        )


def _scenario(name: str, description: str, probe: str, **arguments: JsonValue) -> Scenario:
    workload = Probe(name=f"life.{probe}", arguments=arguments, has_steps=False)
    return Scenario(id=f"life/{name}", description=description, workload=workload)
