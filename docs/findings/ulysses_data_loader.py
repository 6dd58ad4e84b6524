"""`initialize` cannot make a loader of `training_data` under the parallel unit that Ulysses gives it."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel import parallel_state_sp


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    parallel_state_sp.initialize_sequence_parallel(2)  # as UlyssesSPAttentionHF.register_with_transformers does

    for data in (None, torch.utils.data.TensorDataset(torch.arange(8))):
        config, outcome = {"train_micro_batch_size_per_gpu": 1, "sequence_parallel_size": 2}, "starts"
        try:
            deepspeed.initialize(model=torch.nn.Linear(4, 1), training_data=data, config=config, mpu=parallel_state_sp)
        except AttributeError as error:
            outcome = f"AttributeError: {error.name}"
        if rank == 0:
            print(f"{'without' if data is None else 'with'} training_data: {outcome}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
