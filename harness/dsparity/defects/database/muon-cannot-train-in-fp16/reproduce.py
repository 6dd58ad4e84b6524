"""Under ZeRO in fp16, Muon hardly moves a matrix, and not at all after an overflow. In fp32 it moves by about 4."""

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
    precision = {"fp16": {"enabled": True, "initial_scale_power": 8}}
    without, after = (
        last_update(2, [0.01, factor, 0.01], **precision).norm().item() for factor in (0.01, float("inf"))
    )
    print(f"the third step moves a matrix by {without:.2g}, and after an overflow in the second by {after:.2g}")
    return without > 0 and not after > 0


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    torch._dynamo.config.disable = True  # saves compiling
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
