"""Given a ready model and a sequence-parallel mpu, stage 3 never combines the gradients of the sequence's ranks."""

import multiprocessing
import os
import sys
import tempfile
import traceback
from types import SimpleNamespace

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_grad
from torch import nn


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def is_present():
    alone, both, mpu = dist.new_subgroups(1)[0], dist.new_group(), SimpleNamespace()
    for kind, group in {"model": alone, "data": alone, "sequence": both, "sequence_data": both}.items():
        setattr(mpu, f"get_{kind}_parallel_group", lambda group=group: group)
        setattr(mpu, f"get_{kind}_parallel_rank", group.rank)
        setattr(mpu, f"get_{kind}_parallel_world_size", group.size)
    model = nn.Linear(4, 1, bias=False)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3, "reduce_bucket_size": 100}}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config, mpu=mpu)[
        0
    ]
    # The two halves of the sequence contribute gradients of 1 and 10, so the whole has 11.
    engine.backward(engine(torch.full((1, 4), 10.0 ** dist.get_rank())).sum())
    gradients = [None, None]
    dist.all_gather_object(gradients, safe_get_full_grad(model.weight)[0, 0].item())
    say(f"gradient on each rank {gradients}, unsharded 11.0")
    return gradients[0] != gradients[1]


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
