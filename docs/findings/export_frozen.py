"""At stage 1, zero_to_fp32 leaves frozen parameters out of the weights that it exports."""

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

for stage in (1, 2):
    model = torch.nn.Linear(4, 4)
    model.weight.requires_grad_(False)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage, "reduce_bucket_size": 100}}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW([model.bias]), config=config)[0]
    with tempfile.TemporaryDirectory() as folder:
        engine.save_checkpoint(folder)
        print(f"stage {stage} exports {sorted(get_fp32_state_dict_from_zero_checkpoint(folder))}")
