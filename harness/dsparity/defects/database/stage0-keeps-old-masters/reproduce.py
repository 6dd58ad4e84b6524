"""In bf16 without ZeRO, the step after `load_optimizer_states=False` goes back to the old weights."""

import contextlib
import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def build(seed, stage):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4))
    return start(model, torch.optim.AdamW(model.parameters()), {"stage": stage}, bf16={"enabled": True})


def train(engine, seed):
    """Gives the loss before the step."""
    inputs = torch.randn(2, engine.module[0].in_features, generator=torch.Generator().manual_seed(seed))
    loss = (engine(inputs.to(engine.module[1].bias.dtype)).float() - 1).square().mean()
    engine.backward(loss)
    engine.step()
    return loss.item()


def gap(stage):
    """Between the losses of the engine that saved and the one that loaded, one step after the checkpoint."""
    train(first := build(0, stage), 0)
    first.save_checkpoint(str(stage))
    wanted = [train(first, seed) for seed in (1, 0)][-1]
    second = build(1, stage)
    second.load_checkpoint(str(stage), load_optimizer_states=False)
    return abs([train(second, seed) for seed in (1, 0)][-1] / wanted - 1)


def is_present():
    without, with_it = gap(1), gap(0)
    print(f"the resumed loss is off by {without:.0%} at stage 1, and by {with_it:.0%} at stage 0")
    return with_it > without + 0.05


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
