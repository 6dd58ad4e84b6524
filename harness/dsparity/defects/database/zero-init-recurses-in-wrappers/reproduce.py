"""Under `zero.Init`, a wrapper whose `__getattr__` asks its child cannot be built."""

import os
import re
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch.distributed as dist
from torch import nn

CONFIG = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3, "reduce_bucket_size": 100}}


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.inner, name)


def run(triggered):
    with deepspeed.zero.Init(config_dict_or_path=CONFIG, enabled=triggered):
        Wrapper(nn.Linear(4, 4))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("without zero.Init: it runs", flush=True)
    try:
        run(triggered=True)
    except RecursionError as error:
        if "maximum recursion depth exceeded" not in traceback.format_exc():
            raise
        print("under it: RecursionError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("under it: it runs")
