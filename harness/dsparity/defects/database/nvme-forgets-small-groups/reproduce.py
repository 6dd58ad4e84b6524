"""With the optimizer on NVMe, a small parameter group is not loaded. It builds async_io."""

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


def build(bias, device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(600, 600), nn.Linear(600, 4))
    nn.init.constant_(model[1].bias, bias)
    groups = [{"params": [getattr(layer, name) for layer in model]} for name in ("weight", "bias")]
    zero = {"stage": 3, "reduce_bucket_size": 10**6, "offload_optimizer": {"device": device, "nvme_path": "swap"}}
    return start(model, torch.optim.AdamW(groups), zero, zero_force_ds_cpu_optimizer=False)


def train(engine, seed):
    """Gives the loss before the step."""
    inputs = torch.randn(2, engine.module[0].in_features, generator=torch.Generator().manual_seed(seed))
    loss = (engine(inputs.to(engine.module[1].bias.dtype)).float() - 1).square().mean()
    engine.backward(loss)
    engine.step()
    return loss.item()


def gap(device):
    train(first := build(3, device), 0)
    first.save_checkpoint(device)
    wanted = train(first, 1)
    (second := build(0, device)).load_checkpoint(device)
    return abs(train(second, 1) / wanted - 1)


def is_present():
    without, with_it = gap("cpu"), gap("nvme")
    print(f"the resumed loss is off by {without:.0%} on the CPU, and by {with_it:.0%} on NVMe")
    return with_it > without + 0.05


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
