"""The CPU's `FusedAdam` decays weights as AdamW does, though `adam_w_mode` is off. It builds that op."""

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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def is_present():
    """With no gradient, Adam moves a weight by its rate, and AdamW by the rate times the decay."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    optimizer = {"type": "Adam", "params": {"lr": 0.5, "weight_decay": 0.1, "adam_w_mode": False}}
    step(configured(model, optimizer, {"stage": 0}), torch.zeros(1))
    print(f"the weight should move by 0.5, and moves by {1 - model.weight.item():.3g}")
    return model.weight.item() > 0.9


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
