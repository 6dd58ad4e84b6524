"""What zero_to_fp32 leaves out: at stage 1 the frozen parameters, and at any stage a layer's second name."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


def exported(model, stage):
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage, "reduce_bucket_size": 100}}
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    with tempfile.TemporaryDirectory() as folder:
        deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0].save_checkpoint(folder)
        return sorted(get_fp32_state_dict_from_zero_checkpoint(folder))


for stage in (1, 2):
    model = torch.nn.Linear(4, 4)
    model.weight.requires_grad_(False)
    print(f"stage {stage} exports {exported(model, stage)}")
for stage in (1, 2, 3):
    model = torch.nn.Sequential(*[torch.nn.Linear(4, 4, bias=False)] * 2)
    print(f"of {list(model.state_dict())}, stage {stage} exports {exported(model, stage)}")
