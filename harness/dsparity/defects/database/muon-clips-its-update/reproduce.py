"""Under ZeRO, Muon's orthogonal update is clipped in place of the gradient."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


MUON = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}


def last_update(stage, factors, **config):
    """Of one matrix, whose gradient in each step is seeded noise times a factor."""
    torch.manual_seed(0)
    model = nn.Linear(16, 16, bias=False)
    engine = configured(model, MUON, {"stage": stage}, **config)
    for factor in factors:
        before, identity = model.weight.detach().float().clone(), torch.eye(16, dtype=model.weight.dtype)
        engine.backward((engine(identity).float() * torch.randn(16, 16) * factor).sum())
        engine.step()
    return model.weight.detach().float() - before


def is_present():
    free, clipped = (last_update(1, [0.001], gradient_clipping=limit).norm().item() for limit in (0, 1.0))
    print(f"a gradient far under the limit moves a matrix by {free:.1f} without clipping, and by {clipped:.1f} with it")
    return clipped < 0.9 * free


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
