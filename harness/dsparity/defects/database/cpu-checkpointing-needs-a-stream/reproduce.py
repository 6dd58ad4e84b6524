"""`deepspeed.checkpointing` asks for a stream, which a CPU lacks."""

import os
import re
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def run(triggered):
    layer, inputs = nn.Linear(4, 4), torch.ones(4, requires_grad=True)
    (deepspeed.checkpointing.checkpoint(layer, inputs) if triggered else layer(inputs)).sum().backward()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("without checkpointing: it runs", flush=True)
    try:
        run(triggered=True)
    except TypeError as error:
        if "get_accelerator().Stream(" not in traceback.format_exc():
            raise
        print("with it: TypeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("with it: it runs")
