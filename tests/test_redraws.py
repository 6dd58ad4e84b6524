"""A lucky yardstick is no finding, and redraws excuse no fault."""

import math

import pytest
import torch

from dsparity.catalogue.training import of_traits
from dsparity.parity import redraws
from dsparity.parity.dtypes import TORCH
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import Replayer
from dsparity.parity.rule import Checker, Triple
from dsparity.parity.snapshot import RankView, Snapshot
from dsparity.parity.training import TrainingJudge
from dsparity.training.features.registry import Features
from dsparity.training.models import registry as models
from measuring import untimed

CPU = torch.device("cpu")


def judged(traits, seed, factors=None):
    """A sound run whose layers round before they add their bias, as stage 3's do. `factors` scale its gradients."""
    training = of_traits(["stage3", *traits]).workload
    features, algorithm = Features(training).expectations, algorithm_of(training.optimizer)

    def batches_of(step, replicas):
        return [models.micro_batches(training, seed, step, replica) for replica in range(replicas)]

    def snapshots():
        model, masters = (
            models.seeded(training.model, seed),
            dict(models.seeded(training.model, seed).named_parameters()),
        )
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear) and layer.bias is not None:
                layer.forward = lambda inputs, layer=layer: inputs @ layer.weight.T + layer.bias
        replayer = Replayer(model, CPU, training.precision)
        stepper, run = algorithm.build(masters.values()), None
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
                for key in algorithm.moments
            ]
            seen = zip(run.losses, run.outputs, strict=True) if run else [([], [])] * 2
            yield Snapshot(weights, held, *moments, ranks=[RankView(*one, dict.fromkeys(held, 0)) for one in seen])
            replayer.load(weights)

    judge = TrainingJudge(training, features, lambda: models.seeded(training.model, seed), batches_of, CPU)
    return judge.judge(snapshots(), training.steps)


def outcome_of(judgement):
    return "fail" if judgement.faults else "unjudged" if judgement.unjudged else "pass"


def first_false_alarm(traits):
    """The first seed at which the sound run fails without redraws. Which one that is depends on the CPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redraws, "COUNT", 0)
        return next(seed for seed in range(500) if judged(traits, seed).faults)


@pytest.mark.parametrize(("precision", "factor"), [pytest.param("fp16", 1.01, marks=pytest.mark.slow), ("bf16", 1.05)])
def test_where_the_yardstick_is_lucky_a_sound_run_passes_and_a_wrong_one_fails(precision, factor):
    traits = [precision, "scalar", "sgd"]
    seed = first_false_alarm(traits)
    assert outcome_of(judged(traits, seed)) == "pass"
    assert judged(traits, seed, {"temperature": factor}).faults[0].tensor == "temperature"


def test_a_scalar_that_holds_most_of_the_gradient_passes_on_deepspeed(target):
    record = untimed("training/stage3-fp16-cpu-optimizer-mix-3554fc", target.with_settings(seed=4))
    assert record.status == "pass", record.reason


@pytest.mark.parametrize(("precision", "factor"), [("fp16", 1.01), ("bf16", 1.05)])
@pytest.mark.parametrize("seed", range(3))
def test_a_scalars_gradient_that_is_a_little_too_large_still_fails(precision, factor, seed):
    fault = judged([precision, "scalar", "sgd"], seed, {"temperature": factor}).faults[0]
    assert (fault.step, fault.quantity, fault.tensor) == (1, "gradient", "temperature")


@pytest.fixture
def flipping_seed(monkeypatch):
    """Gives the model ReLUs, of which rounding flips one at this seed."""
    monkeypatch.setattr(torch.nn.functional, "gelu", torch.nn.functional.relu)
    return first_false_alarm(["fp16"])


@pytest.mark.slow
def test_a_relu_that_rounding_flips_is_unjudged_and_says_why(flipping_seed):
    judgement = judged(["fp16"], flipping_seed)
    assert judgement.faults == ()
    assert "breaks its bound, but rounding" in judgement.unjudged


@pytest.mark.parametrize(
    ("tensor", "factor", "named"),
    [("blocks.0.up.bias", 1.5, "blocks.0.up.bias"), ("head.weight", 1.01, "all tensors pooled")],
)
def test_a_flip_excuses_no_fault_that_is_larger_or_that_it_cannot_reach(flipping_seed, tensor, factor, named):
    fault = judged(["fp16"], flipping_seed, {tensor: factor}).faults[0]
    assert (fault.step, fault.quantity, fault.tensor) == (1, "gradient", named)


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
        (17, 0.02, [0.001, 0.001, 0.001, 0.005] * 8 + [0.01], 64, "unjudged"),  # a jump that the first 16 miss
    ],
)
def test_when_redraws_are_made_and_when_they_count(elements, error, redrawn, made, outcome):
    one, seeds, checker = torch.ones(elements, dtype=torch.float64), [], Checker()

    def redraw(seed):
        seeds.append(seed)
        return {"w": (one, one + redrawn[seed % len(redrawn)])}

    checker.compare("gradient", {"w": Triple(one + error, one, one + 0.001)}, 0.0, check_scale=True, redraw=redraw)
    assert outcome_of(checker.judgement()) == outcome
    assert seeds == list(range(made))
