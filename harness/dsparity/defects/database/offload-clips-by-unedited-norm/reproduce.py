"""With the optimizer offloaded, an edited gradient is clipped by the norm that it had before."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_set_full_grad
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def applied(device):
    model = zeroed(nn.Linear(1, 4, bias=False))
    zero = {"stage": 2, "offload_optimizer": {"device": device}}
    engine = start(
        model, torch.optim.SGD(model.parameters(), lr=1), zero, gradient_clipping=1.0, zero_force_ds_cpu_optimizer=False
    )
    engine.backward(engine(torch.full((1, 1), 100.0)).sum())
    safe_set_full_grad(model.weight, torch.full((4, 1), 0.25))
    engine.step()
    return -model.weight[0].item()


def is_present():
    plain, offloaded = applied("none"), applied("cpu")
    print(f"set to 0.25, under a limit of 1: applied as {plain:.3g}, and offloaded as {offloaded:.3g}")
    return offloaded < plain / 2


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
