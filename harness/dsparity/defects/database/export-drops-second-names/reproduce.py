"""zero_to_fp32 leaves out a layer's second name."""

import contextlib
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
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def exported(model, stage):
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    start(model, optimizer, {"stage": stage}).save_checkpoint(f"stage{stage}")
    return sorted(get_fp32_state_dict_from_zero_checkpoint(f"stage{stage}"))


def is_present():
    model = nn.Sequential(*[nn.Linear(4, 4, bias=False)] * 2)
    names = exported(model, 2)
    print(f"of {list(model.state_dict())}, it exports {names}")
    return names != list(model.state_dict())


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
