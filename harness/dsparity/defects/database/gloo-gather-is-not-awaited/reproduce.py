"""Over gloo, stage 3 gives out a large weight as soon as a small one behind it has been gathered."""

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

TRIES = 300


def gather(rank, folder, is_early):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    config = {"train_batch_size": 2, "zero_optimization": {"stage": 3}}
    with deepspeed.zero.Init(config_dict_or_path=config, dtype=torch.float32):
        layer = torch.nn.Linear(1024, 1024)
    for number in range(TRIES):
        layer.weight.ds_tensor.fill_(number)
        with deepspeed.zero.GatheredParameters([layer.weight, layer.bias]):
            if layer.weight[-1, -1] != number:
                is_early.value = True
        dist.barrier()


deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
is_early = multiprocessing.Value("b")
with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(gather, (folder, is_early), nprocs=2, start_method="fork")
print(f"in {TRIES} gathers, the weight was {'not ' if is_early.value else ''}always whole")
sys.exit(is_early.value)
