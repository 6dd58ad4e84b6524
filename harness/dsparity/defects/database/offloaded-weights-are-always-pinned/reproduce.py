"""Stage 3 pins the offloaded weights though `pin_memory` is off. It needs two GPUs."""

import multiprocessing
import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator


def start(rank, folder, is_pinned):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    zero = {"stage": 3, "reduce_bucket_size": 10_000, "offload_param": {"device": "cpu", "pin_memory": False}}
    model = torch.nn.Linear(32, 32)
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero}
    deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
    is_pinned.value = model.weight.ds_tensor.is_pinned()


is_pinned = multiprocessing.Value("b")
with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(start, (folder, is_pinned), nprocs=2, start_method="fork")
print(f"with pin_memory off, a weight's shard is {'pinned' if is_pinned.value else 'pageable'}")
sys.exit(is_pinned.value)
