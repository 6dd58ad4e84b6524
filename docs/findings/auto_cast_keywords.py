"""`fp16.auto_cast` casts an input that is given by position, and not one that is given by keyword."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

config = {"train_micro_batch_size_per_gpu": 1, "fp16": {"enabled": True, "auto_cast": True}}
engine = deepspeed.initialize(model=torch.nn.PReLU(), config=config)[0]
print(f"by position: {engine(torch.ones(1, device=engine.device)).dtype}")
try:
    print(f"by keyword: {engine(input=torch.ones(1, device=engine.device)).dtype}")
except RuntimeError as error:
    print(f"by keyword: RuntimeError: {error}")
