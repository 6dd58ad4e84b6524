"""At stage 3, a layer that a step skips gets an earlier step's gradient."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)

    def forward(self, inputs):
        return self.always(inputs) + (self.sometimes(inputs) if self.uses_both else 0)


def is_present():
    model, weights = zeroed(Model()), []
    engine = start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 3})
    for uses_both in (True, False):
        model.uses_both = uses_both
        step(engine, torch.ones(1))
        weights.append(safe_get_full_fp32_param(model.sometimes.weight).item())
    print(f"a layer that the second step skips moves by {weights[0] - weights[1]:g} in it")
    return weights[0] != weights[1]


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
