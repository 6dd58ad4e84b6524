"""Without ZeRO, torch_autocast marks Linear weights to travel in 16 bits, and then all-reduces them in fp32."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

reduced = set()
all_reduce = dist.all_reduce


def watching(tensor, *arguments, **options):
    if tensor.numel() > 1:
        reduced.add(tensor.dtype)
    return all_reduce(tensor, *arguments, **options)


dist.all_reduce = watching
for stage in (0, 1):
    model = torch.nn.Linear(8, 8)
    config = {
        "train_batch_size": 4,
        "torch_autocast": {"enabled": True, "dtype": "bfloat16"},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
    }
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    reduced.clear()
    engine.backward(engine(torch.randn(4, 8, device=engine.device)).float().sum())
    print(f"stage {stage}: marked {model.weight.comm_dtype}, reduced as", *reduced)
