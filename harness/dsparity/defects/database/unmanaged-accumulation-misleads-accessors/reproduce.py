"""`safe_get_full_grad` with `managed_gradient_accumulation` on and off."""

import multiprocessing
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
from deepspeed.utils import safe_get_full_grad
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def read(stage, device, managed):
    """The gradient is 100, the mean of 50 and 150."""
    model = nn.Linear(1, 4, bias=False)
    zero = {"stage": stage, "offload_optimizer": {"device": device}}
    engine = start(
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        zero,
        managed_gradient_accumulation=managed,
        zero_force_ds_cpu_optimizer=False,
    )
    engine.backward(engine(torch.full((1, 1), 50.0 + 100 * dist.get_rank())).sum())
    try:
        return f"{safe_get_full_grad(model.weight)[0].item():g}"
    except ValueError:
        return "an error"


def is_present():
    differs = False
    for stage, device in ((1, "none"), (2, "none"), (2, "cpu"), (3, "cpu")):
        managed, unmanaged = read(stage, device, True), read(stage, device, False)
        say(f"stage {stage}, offload {device}: 100 is read as {managed}, and unmanaged as {unmanaged}")
        differs |= managed != unmanaged
    return differs


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    if is_present():
        verdict.value = 1
    dist.barrier()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=2, start_method="fork")
    sys.exit(verdict.value)
