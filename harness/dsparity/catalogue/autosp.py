"""AutoSP on a Llama, judged against the unsharded model and compared with compiled Ulysses."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue import autosp_graph
from dsparity.catalogue.parts import GENTLE_ADAM
from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import SequenceParallel, Training
from dsparity.training.features.precision import PRECISIONS

QUICK = {"autosp/stage1-fp32"}

_ULYSSES = SequenceParallel(method="ulysses")
#: One layer, since compiling takes most of a scenario's time. One case has two.
_BASE = Training(model=Llama(layers=1), stage=1, compiler="deepcompile", sequence=SequenceParallel(method="autosp"))
#: Small in everything but the sequence, whose square the float64 reference must hold.
_LONG = Llama(vocabulary=8192, hidden=512, intermediate=2048, layers=2, batch=1)


def scenarios() -> Iterator[Scenario]:
    for stage, precision in product((0, 1), PRECISIONS):
        yield _scenario(
            f"stage{stage}-{precision}",
            f"stage {stage}, {precision}",
            _BASE.replace(stage=stage, precision=PRECISIONS[precision]),
        )
    yield _scenario("sp2-dp2", "2 replicas of 2 ranks", _BASE).replace(ranks=4)
    yield _scenario(
        "masked", "two layers, labels masked unevenly across the shards", _BASE.replace(model=Llama(masked=0.375))
    )
    checkpointing = _BASE.replace(model=Llama(layers=1, options=("checkpointing",)))
    yield _scenario("checkpointing", "activation checkpointing", checkpointing)
    yield from autosp_graph.scenarios()

    for length in (2048, 4096, 8192):
        autosp = _BASE.replace(model=_LONG.replace(length=length), precision=PRECISIONS["bf16"], optimizer=GENTLE_ADAM)
        for method, name, training in (
            ("autosp", "AutoSP", autosp),
            ("ulysses", "compiled Ulysses", _under_ulysses(autosp)),
            ("none", "no sequence parallelism", autosp.replace(compiler="torch", sequence=None)),
        ):
            description = f"Peak memory at {length:,} tokens with {name}"
            yield Scenario(
                id=f"autosp/length{length}-{method}",
                description=description,
                workload=training,
                cuda_only=True,
                large=True,
            )


def _scenario(variant: str, about: str, training: Training) -> Scenario:
    return Scenario(
        id=f"autosp/{variant}", description=f"AutoSP: {about}", workload=training, counterpart=_under_ulysses(training)
    )


def _under_ulysses(training: Training) -> Training:
    return training.replace(compiler="torch", sequence=_ULYSSES)
