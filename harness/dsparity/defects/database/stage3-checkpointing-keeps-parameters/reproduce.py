"""At stage 3 with activation checkpointing, backward does not release the parameters."""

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
from torch.utils.checkpoint import checkpoint


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


NOTHING_KEPT = {"stage": 3, "stage3_prefetch_bucket_size": 0, "stage3_param_persistence_threshold": 0}
NOTHING_KEPT |= {"stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 0}


class Model(nn.Sequential):
    def forward(self, hidden):
        for layer in self:
            hidden = checkpoint(layer, hidden, use_reentrant=False)
        return hidden


def is_present():
    model = Model(*(nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32)) for _ in range(6)))
    total, gathered = sum(weight.numel() for weight in model.parameters()), []
    engine = start(model, torch.optim.AdamW(model.parameters()), NOTHING_KEPT | {"reduce_bucket_size": 10_000})
    for _ in range(3):
        batch = torch.randn(4, 32, requires_grad=True)
        batch.register_hook(lambda _: gathered.append(sum(p.numel() for p in model.parameters())))  # 0 if partitioned
        step(engine, batch)
    print(f"gathered at the end of backward: {gathered[-1] / total:.0%}")
    return gathered[-1] > 0.4 * total


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
