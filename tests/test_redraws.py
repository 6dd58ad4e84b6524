"""A lucky yardstick is no finding, and redraws excuse no fault."""

import math

import pytest
import torch

from dsparity.catalogue.selection import catalogue
from dsparity.catalogue.training import of_traits
from dsparity.parity import optimizer
from dsparity.parity.dtypes import TORCH
from dsparity.parity.replay import Replayer
from dsparity.parity.rule import Ledger, Triple
from dsparity.parity.snapshot import RankView, Snapshot
from dsparity.parity.training import TrainingJudge
from dsparity.runner.measure import measure
from dsparity.workloads import batches, models

CPU = torch.device("cpu")


def judged(traits, seed, factors=None):
    """A sound run whose layers round before they add their bias, as stage 3's do. `factors` scale its gradients."""
    training = of_traits(["stage3", *traits]).workload

    def batches_of(step, replicas):
        return [batches.micro_batches(training, seed, step, replica) for replica in range(replicas)]

    def snapshots():
        model, masters = (
            models.seeded(training.model, seed),
            dict(models.seeded(training.model, seed).named_parameters()),
        )
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear) and layer.bias is not None:
                layer.forward = lambda inputs, layer=layer: inputs @ layer.weight.T + layer.bias
        replayer = Replayer(model, CPU, training.precision)
        stepper, run = optimizer.build(training.optimizer, masters.values()), None
        for step in range(training.steps + 1):
            if step:
                run = replayer.replay(batches_of(step, 2), 2.0**training.precision.loss_scale_power)
                for name, master in masters.items():
                    master.grad = run.gradients[name] * (factors or {}).get(name, 1)
                stepper.step()
            held = {name: master.detach().clone() for name, master in masters.items()}
            weights = {name: master.to(TORCH[training.precision.weights]) for name, master in held.items()}
            moments = [
                {name: stepper.state[master][key].clone() for name, master in masters.items() if step}
                for key in training.optimizer.moments
            ]
            seen = zip(run.losses, run.outputs, strict=True) if run else [([], [])] * 2
            yield Snapshot(weights, held, *moments, ranks=[RankView(*one, dict.fromkeys(held, 0)) for one in seen])
            replayer.load(weights)

    judge = TrainingJudge(training, lambda: models.seeded(training.model, seed), batches_of, CPU)
    return judge.judge(snapshots())


# Without redraws, the first two fail in the pooled scale and the third in the scalar itself.
@pytest.mark.parametrize(("precision", "seed"), [("fp16", 101), ("bf16", 10), ("bf16", 17)])
def test_a_sound_run_passes_where_the_yardstick_is_lucky(precision, seed):
    assert judged([precision, "scalar", "sgd"], seed).faults == ()


def test_a_scalar_that_holds_most_of_the_gradient_passes_on_deepspeed(rig):
    station = rig.station.but(settings=rig.station.settings.but(seed=4))
    scenario = catalogue()["training/stage3-fp16-cpu-optimizer-mix-3554fc"]
    record = measure(scenario, rig.but(station=station), timed=False)
    assert record.status == "pass", record.reason


@pytest.mark.parametrize(("precision", "factor"), [("fp16", 1.01), ("bf16", 1.05)])
@pytest.mark.parametrize("seed", [10, 17, 101])
def test_a_scalars_gradient_that_is_a_little_too_large_still_fails(precision, factor, seed):
    fault = judged([precision, "scalar", "sgd"], seed, {"temperature": factor}).faults[0]
    assert (fault.step, fault.quantity, fault.tensor) == (1, "gradient", "temperature")


def outcome_of(judgement):
    return "fail" if judgement.faults else "unjudged" if judgement.unjudged else "pass"


@pytest.fixture
def relu(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "gelu", torch.nn.functional.relu)


# The last two have a flip that the first 16 redraws miss.
@pytest.mark.parametrize("seed", [3, 4, 44])
def test_a_relu_that_rounding_flips_is_no_finding(relu, seed):
    assert judged(["fp16"], seed).faults == ()


@pytest.mark.parametrize("seed", [3, 7, 8])
def test_a_relu_that_flips_in_a_redraw_excuses_no_fault(relu, seed):
    assert outcome_of(judged(["fp16"], seed, {"blocks.0.up.bias": 1.01})) != "pass"
    assert judged(["fp16"], seed, {"blocks.0.up.bias": 1.5}).faults[0].tensor == "blocks.0.up.bias"


@pytest.mark.parametrize(
    ("elements", "error", "redrawn", "made", "outcome"),
    [
        (1, 0.002, [0.0], 0, "pass"),  # within its bound
        (1, 0.02, [0.004, 0.007], 16, "pass"),
        (1, 0.02, [0.006], 16, "fail"),
        (1, 0.02, [0.001, 0.001, 0.001, 0.05], 16, "unjudged"),  # only the outliers account for it
        (1, 0.02, [math.inf], 16, "fail"),
        (1, 0.2, [0.1], 16, "unjudged"),  # its new bound proves nothing
        (1, 0.5, [1.0], 0, "fail"),  # too far out for luck
        (17, 0.02, [0.01], 16, "unjudged"),
        (17, 0.02, [0.006], 16, "fail"),
        (17, 0.02, [0.001, 0.001, 0.001, 0.005], 64, "fail"),
    ],
)
def test_when_redraws_are_made_and_when_they_count(elements, error, redrawn, made, outcome):
    one, seeds, ledger = torch.ones(elements, dtype=torch.float64), [], Ledger()

    def redraw(seed):
        seeds.append(seed)
        return {"w": (one, one + redrawn[seed % len(redrawn)])}

    ledger.compare("gradient", {"w": Triple(one + error, one, one + 0.001)}, 0.0, check_scale=True, redraw=redraw)
    assert outcome_of(ledger.judgement()) == outcome
    assert seeds == list(range(made))
