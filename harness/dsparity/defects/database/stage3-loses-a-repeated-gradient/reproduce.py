"""At stage 3, a layer that runs in two reentrant checkpoints keeps only one of its gradients."""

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
from torch.utils.checkpoint import checkpoint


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


class Model(nn.Sequential):
    def forward(self, inputs):
        return sum(checkpoint(layer, inputs, use_reentrant=True) for layer in (*self, *self))


def is_present():
    model = zeroed(Model(nn.Linear(4, 1, bias=False), nn.Linear(4, 1, bias=False)))
    step(
        start(
            model,
            torch.optim.SGD(model.parameters(), lr=1),
            {"stage": 3, "reduce_bucket_size": 4, "stage3_param_persistence_threshold": 0},
        ),
        torch.ones(4, requires_grad=True),
    )
    applied = -safe_get_full_fp32_param(model[0].weight).mean().item()
    print(f"two gradients of 1 are applied as {applied:g}")
    return applied != 2


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
