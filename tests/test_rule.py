import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsparity.parity.dtypes import roundoff
from dsparity.parity.replay import Replayer
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.fault import Fault
from dsparity.schemas.models import Llama
from dsparity.schemas.verdict import score_of
from dsparity.training.models import llama, seeding
from dsparity.training.models import registry as models


def judge(change, dtype=torch.float32, seed=0):
    """Ten tensors, each rounded to `dtype` and then changed."""
    references = torch.randn(10, 400, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    triples = {
        f"w{index}": Triple(change(exact.to(dtype)), exact, exact.to(dtype)) for index, exact in enumerate(references)
    }
    checker = Checker()
    checker.compare("gradient", triples, roundoff(dtype), step=3, check_scale=True)
    return checker.judgement()


@given(st.integers(0, 2**31), st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
def test_a_few_more_roundings_pass(seed, dtype):
    judgement = judge(lambda tensor: tensor / 3 * 3, dtype, seed)
    assert (judgement.faults, judgement.unjudged) == ((), None)


@pytest.mark.parametrize(
    ("change", "symptom", "words"),
    [
        (lambda tensor: tensor * 1.01, "scaled", "is scaled by 1.01 "),
        (lambda tensor: tensor * 1.00001, "scaled", "is scaled by 1.00001 "),
        (lambda tensor: tensor * 0, "zeros", "is missing: it is all zeros"),
        (lambda tensor: None, "missing", "is missing"),
        (lambda tensor: tensor * (torch.arange(400) < 200), "partly-missing", "is missing in 200 of its 400 elements"),
        (lambda tensor: tensor[None], "shape", "has shape (1, 400), not (400,)"),
        (lambda tensor: tensor * math.nan, "not-finite", "has NaN"),
        (lambda tensor: tensor.flip(0), "wrong", "is wrong"),
        (lambda tensor: tensor / 256, "scaled", "is scaled by 0.003906 "),
        (lambda tensor: (tensor + tensor.flip(0)) / 256, "wrong", "is wrong"),
    ],
)
def test_a_fault_names_the_step_the_tensor_and_the_way(change, symptom, words):
    fault = judge(change).faults[0]
    assert (fault.step, fault.quantity, fault.tensor, fault.symptom) == (3, "gradient", "w0", symptom)
    assert fault.message.startswith(f"step 3: gradient of w0 {words}")


def test_a_scale_that_hides_in_each_bf16_tensor_shows_when_they_are_pooled():
    (fault,) = judge(lambda tensor: tensor.float() * 1.01, torch.bfloat16).faults
    assert "all tensors pooled is scaled by 1.0" in fault.message


@pytest.mark.parametrize(("quantity", "unjudged"), [("gradient", True), ("update", False)])
def test_a_bound_that_proves_nothing_at_one_step_is_not_a_pass(quantity, unjudged):
    exact = torch.ones(4, dtype=torch.float64)
    checker = Checker()
    for step, rounding in enumerate((1.001, 1.1)):
        checker.compare(quantity, {"w": Triple(exact, exact, exact * rounding)}, 0.0, step=step)
    assert ("proves nothing" in (checker.judgement().unjudged or "")) == unjudged


def test_many_faults_of_one_pattern_do_not_crowd_out_another():
    checker = Checker()
    for index in range(500):
        checker.fault("scaled", "is scaled by 2", step=1, quantity="gradient", tensor=f"w{index}", excess=1e6)
    checker.fault("wrong", "is wrong", step=2, quantity="update", tensor="w0", excess=2)
    faults = checker.judgement().faults
    assert (len(faults), faults[0].tensor, faults[-1].quantity) == (201, "w0", "update")


@pytest.mark.parametrize(
    ("status", "kind", "excess", "score"),
    [
        ("pass", None, None, 1),
        ("skip", None, None, None),
        ("fail", "path", None, 2),
        ("fail", "numbers", 1.5, 2),
        ("fail", "numbers", 3e4, 6),
        ("fail", "nan", None, 1000),
        ("known", "crash", None, 10_000),
        ("fail", "hang", None, 10_000),
        ("error", "numbers", 5, None),
    ],
)
def test_scores(status, kind, excess, score):
    assert score_of(status, [Fault(kind=kind, message="", excess=excess)] if kind else []) == score


def test_the_reference_is_float64_throughout():
    """A finite difference agrees to 1e-7 only if no norm or loss drops to fp32 on the way."""
    model, name, step = models.seeded(Llama(), 0), "llama.model.layers.0.input_layernorm.weight", 1e-6
    weights = {key: weight.detach().double() for key, weight in model.named_parameters()}
    reference, data = Replayer(model, torch.device("cpu"), None), [[llama.batch(Llama(), seeding.generator(0))]]

    def replay(shift):
        reference.load(weights | {name: weights[name] + shift})
        return reference.replay(data)

    slope = (replay(step).losses[0][0] - replay(-step).losses[0][0]) / (2 * step)
    assert slope.item() == pytest.approx(replay(0).gradients[name].sum().item(), rel=1e-7)
