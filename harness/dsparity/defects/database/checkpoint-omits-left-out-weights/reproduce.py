"""At stage 3, a checkpoint lacks a layer that is left out of the optimizer but not frozen."""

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


def build(seed, left_out):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4))
    return start(model, torch.optim.AdamW((model[1] if left_out else model).parameters()), {"stage": 3})


def train(engine, seed):
    """Gives the loss before the step."""
    inputs = torch.randn(2, engine.module[0].in_features, generator=torch.Generator().manual_seed(seed))
    loss = (engine(inputs.to(engine.module[1].bias.dtype)).float() - 1).square().mean()
    engine.backward(loss)
    engine.step()
    return loss.item()


def gap(left_out):
    """Between the losses of the engine that saved and the one that loaded, one step after the checkpoint."""
    train(first := build(0, left_out), 0)
    first.save_checkpoint(str(left_out))
    wanted = [train(first, seed) for seed in (1, 0)][-1]
    second = build(1, left_out)
    second.load_checkpoint(str(left_out))
    return abs([train(second, seed) for seed in (1, 0)][-1] / wanted - 1)


def is_present():
    without, with_it = gap(False), gap(True)
    print(f"the resumed loss is off by {without:.0%} with every layer trained, and by {with_it:.0%} with one left out")
    return with_it > without + 0.05


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
