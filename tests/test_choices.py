"""The reference follows a run's choice where rounding decides it, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F

from dsparity.parity.choices import Made, Noting

BF16 = 2.0**-8
SCORES = torch.tensor([[1.0, 0.999, -1.0, 0.2], [0.3, 1.0, -0.5, 0.0]], dtype=torch.float64)
CHOOSERS = {
    "topk": lambda scores: scores.topk(1).indices,
    "unsorted topk": lambda scores: scores.topk(1, sorted=False).indices,
    "argmax": lambda scores: scores.argmax(1),
    "max": lambda scores: scores.max(1).indices,
    "sort": lambda scores: scores.sort(dim=1, descending=True).indices[:, 0],
    "pool": lambda scores: F.max_pool2d(scores[None], (1, 4), return_indices=True)[1] % 4,
}


def made(choose, scores, roundoff=BF16):
    with Noting() as noting:
        choose(scores)
    return Made([noting.take()], roundoff)


@pytest.mark.parametrize("choose", CHOOSERS.values(), ids=CHOOSERS)
@pytest.mark.parametrize(("roundoff", "chosen"), [(BF16, [1, 1]), (2.0**-24, [0, 1])])
def test_a_tie_is_followed_only_within_the_recipes_rounding(choose, roundoff, chosen):
    theirs = SCORES.float() + torch.tensor([0, 0.002, 0, 0])
    with made(choose, theirs, roundoff).following({}):
        assert choose(SCORES).flatten().tolist() == chosen


def test_a_choice_from_other_scores_is_not_followed():
    with made(CHOOSERS["argmax"], SCORES.flip(1)).following(scores := {}):
        assert (SCORES.argmax(1).tolist(), scores) == ([0, 1], {})


@pytest.mark.parametrize("relu", [torch.relu, lambda values: values.clone().relu_()])
def test_a_relu_near_0_takes_the_runs_side_in_its_gradient(relu):
    ours = torch.tensor([1e-4, -1e-4, 0.5, -0.5, 4.0, -4.0], dtype=torch.float64, requires_grad=True)
    theirs = torch.tensor([-1e-4, 1e-4, 0.5, 0.01, 4.0, -4.0])
    with made(relu, theirs).following({}):
        relu(ours).sum().backward()
    assert ours.grad.tolist() == [0, 1, 1, 0, 1, 0]
