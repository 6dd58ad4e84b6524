"""SuperOffload steps with the unclipped gradient, undoes that by subtraction, and steps again. Rounding stays."""

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam


def second_moment(norm, speculates):
    """After a step whose gradient has this norm and is clipped to 1, by the calls that SuperOffload makes."""
    torch.manual_seed(0)
    weight, clipped = torch.nn.Parameter(torch.randn(4096)), torch.nn.functional.normalize(torch.randn(4096), dim=0)
    optimizer = DeepSpeedCPUAdam([weight])
    if speculates:
        weight.grad = clipped * norm
        optimizer.step_subgroup(0)
        optimizer.rollback_subgroup(0)
    weight.grad = clipped
    optimizer.step_subgroup(0)
    return optimizer.state[0]["exp_avg_sq"]


for norm in (10, 1000, 10_000):
    right, found = second_moment(norm, False), second_moment(norm, True)
    print(f"gradient norm {norm}: Adam's second moment is off by {(found - right).norm() / right.norm():.0e}")
