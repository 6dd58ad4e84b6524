"""SuperOffload steps with the unclipped gradient, undoes that by subtraction, and steps again. Rounding stays."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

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
    off = ((found - right).norm() / right.norm()).item()
    print(f"gradient norm {norm}: Adam's second moment is off by {off:.0e}")
sys.exit(off > 1e-3)
