"""AutoSP on a Llama, judged against the unsharded model and compared with compiled Ulysses."""

from collections.abc import Iterator
from itertools import product

from dsparity.catalogue import autosp_graph
from dsparity.catalogue.parts import LOW_RATE_ADAM
from dsparity.catalogue.traits import compose
from dsparity.schemas.models import Llama
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import SequenceParallel, Training
from dsparity.training.features.precision.dtypes import PRECISIONS

QUICK = {"autosp/stage1-fp32"}

_ULYSSES = SequenceParallel(method="ulysses")
#: Its Llama has one layer, since compiling takes most of a scenario's time. One case has two.
_BASE = compose("stage1 autosp deepspeed-adam")
#: Small in everything but the sequence, whose square the float64 reference must hold.
_LONG = Llama(vocabulary=8192, hidden=512, intermediate=2048, layers=2, batch=1)


def scenarios() -> Iterator[Scenario]:
    for stage, precision in product((0, 1), PRECISIONS):
        training = compose(f"stage{stage} {precision} autosp deepspeed-adam")
        yield _scenario(f"stage{stage}-{precision}", f"stage {stage}, {precision}", training)
    yield _scenario("sp2-dp2", "2 replicas of 2 ranks", _BASE).replace(ranks=4)
    yield _scenario(
        "masked", "two layers, labels masked unevenly across the shards", _BASE.replace(model=Llama(masked=0.375))
    )
    yield _scenario("checkpointing", "activation checkpointing", compose("stage1 autosp deepspeed-adam checkpointing"))
    yield from autosp_graph.scenarios()

    for length in (2048, 4096, 8192):
        autosp = compose("stage1 bf16 autosp", model=_LONG.replace(length=length), optimizer=LOW_RATE_ADAM)
        for method, name, training in (
            ("autosp", "AutoSP", autosp),
            ("ulysses", "compiled Ulysses", _under_ulysses(autosp)),
            ("none", "no sequence parallelism", autosp.replace(compiler="torch", sequence=None)),
        ):
            yield Scenario(
                id=f"autosp/length{length}-{method}",
                description=f"Peak memory at {length:,} tokens with {name}",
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
