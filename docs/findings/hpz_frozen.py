"""Under hpZ, a frozen weight that was loaded from a checkpoint is still read from its old second copy."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


def start(value, hpz):
    model = torch.nn.Linear(4, 4)
    torch.nn.init.constant_(model.weight, value).requires_grad_(False)
    torch.nn.init.zeros_(model.bias)
    zero = {"stage": 3, "zero_hpz_partition_size": hpz, "stage3_param_persistence_threshold": 0}
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero | {"reduce_bucket_size": 100}}
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW([model.bias]), config=config)[0]


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="4")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=4)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.set_num_threads(1)
    for hpz in (1, 2):
        start(1, hpz).save_checkpoint(folder, str(hpz))
        resumed = start(0, hpz)
        resumed.load_checkpoint(folder, str(hpz))
        used = resumed(torch.eye(4)).mean()
        if rank == 0:
            print(f"zero_hpz_partition_size {hpz}: a frozen weight that was saved as 1 is used as {used:g}", flush=True)
    dist.barrier()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=4, start_method="fork")
