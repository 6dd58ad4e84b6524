"""`initialize` cannot make a loader of `training_data` under the parallel unit that Ulysses gives it."""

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
from deepspeed.runtime.sequence_parallel import parallel_state_sp
from torch import nn


def run(triggered):
    parallel_state_sp.initialize_sequence_parallel(2)  # as UlyssesSPAttentionHF.register_with_transformers does
    data = torch.utils.data.TensorDataset(torch.arange(8)) if triggered else None
    config = {"train_micro_batch_size_per_gpu": 1, "sequence_parallel_size": 2}
    deepspeed.initialize(model=nn.Linear(4, 1), training_data=data, config=config, mpu=parallel_state_sp)


def main(rank, folder, triggered):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered)
    dist.barrier()


def launch(triggered):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, triggered), nprocs=2, start_method="fork")


if __name__ == "__main__":
    launch(triggered=False)
    print("without training_data: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "has no attribute 'get_data_parallel_world_size'" not in str(error):
            raise
        print("with training_data:", str(error).strip().splitlines()[-1][:120])
        sys.exit(1)
    print("with training_data: it runs")
