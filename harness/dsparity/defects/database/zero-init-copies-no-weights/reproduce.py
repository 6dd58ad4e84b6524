"""Under `zero.Init`, the layers that torch's `TransformerEncoder` copies have no weights."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch.distributed as dist
from torch import nn

CONFIG = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3, "reduce_bucket_size": 100}}


def elements(partitioned):
    with deepspeed.zero.Init(config_dict_or_path=CONFIG, enabled=partitioned):
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, 4), 2, enable_nested_tensor=False)
    deepspeed.initialize(model=model, config=CONFIG)
    return sum(weight.ds_numel for weight in model.parameters())


def is_present():
    without, with_it = elements(False), elements(True)
    print(f"the model has {without} elements, and under zero.Init {with_it}")
    return with_it < without


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
