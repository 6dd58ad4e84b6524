"""With round_robin_gradients, the safe_get accessors give another parameter's values."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    for round_robin in (False, True):
        model = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(4)))
        zero = {"stage": 2, "reduce_bucket_size": 100, "round_robin_gradients": round_robin}
        config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero}
        deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
        right = sum(torch.equal(safe_get_full_fp32_param(weight), weight) for weight in model.parameters())
        if rank == 0:
            print(f"round_robin_gradients {round_robin}: {right} of 4 weights read rightly", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
