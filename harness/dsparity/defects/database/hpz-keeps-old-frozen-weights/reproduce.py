"""Under hpZ, a frozen weight that was loaded from a checkpoint is still read from its old second copy."""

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


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def build(value, hpz):
    model = zeroed(nn.Linear(4, 4))
    nn.init.constant_(model.weight, value).requires_grad_(False)
    return start(
        model,
        torch.optim.AdamW([model.bias]),
        {"stage": 3, "zero_hpz_partition_size": hpz, "stage3_param_persistence_threshold": 0},
    )


def is_present():
    for hpz in (1, 2):
        build(1, hpz).save_checkpoint(".", str(hpz))
        (resumed := build(0, hpz)).load_checkpoint(".", str(hpz))
        used = resumed(torch.eye(4)).mean().item()
        say(f"zero_hpz_partition_size {hpz}: a frozen weight that was saved as 1 is used as {used:g}")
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
