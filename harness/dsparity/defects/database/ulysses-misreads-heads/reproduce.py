"""Ulysses misreads the count of heads when the sequence comes first."""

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
from deepspeed.sequence.layer import DistributedAttention


def attend(sequence_first):
    """Each rank has 4 of 8 tokens."""
    attention = DistributedAttention(lambda query, _key, _value: query, dist.group.WORLD, 2, 0 if sequence_first else 1)
    tokens = torch.randn((4, 1, 2, 2) if sequence_first else (1, 4, 2, 2))
    return attention(tokens, tokens, tokens, 1 if sequence_first else 0)


def run(triggered):
    attend(sequence_first=triggered)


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
    print("batch first: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "is invalid for input of size" not in str(error):
            raise
        print("sequence first:", str(error).strip().splitlines()[-1][:120])
        sys.exit(1)
    print("sequence first: it runs")
