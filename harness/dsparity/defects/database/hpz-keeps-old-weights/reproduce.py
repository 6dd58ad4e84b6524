"""Under hpZ, weights that were loaded from a checkpoint are still read from their old second copies."""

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
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def build(value):
    model = nn.Linear(4, 4, bias=False)
    nn.init.constant_(model.weight, value)
    return start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 3, "zero_hpz_partition_size": 2, "stage3_param_persistence_threshold": 0},
    )


def is_present():
    build(1).save_checkpoint(".")
    (resumed := build(0)).load_checkpoint(".")
    used = resumed(torch.eye(4)).mean().item()
    say(f"a weight that was saved as 1 is used as {used:g}")
    return used != 1


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.chdir(folder)
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="4", LOCAL_SIZE="4")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=4)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    if is_present():
        verdict.value = 1
    dist.barrier()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=4, start_method="fork")
    sys.exit(verdict.value)
