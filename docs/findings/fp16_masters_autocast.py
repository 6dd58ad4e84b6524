"""With fp16 autocast and fp16 master weights, the first optimizer step raises."""

import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
get_accelerator().is_fp16_supported = lambda: True  # DeepSpeed refuses fp16 on a CPU without instructions for it
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

for stage in (2, 3):
    for autocast in (False, True):
        config = {
            "train_micro_batch_size_per_gpu": 4,
            "optimizer": {"type": "AdamW", "params": {"lr": 1e-3}},
            "fp16": {"enabled": True, "initial_scale_power": 8, "fp16_master_weights_and_grads": True},
            "torch_autocast": {"enabled": autocast, "dtype": "float16"},
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 10_000, "offload_optimizer": {"device": "cpu"}},
        }
        model = torch.nn.Linear(8, 8)
        engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
        engine.backward(engine(torch.randn(4, 8, dtype=torch.half, device=engine.device)).float().square().mean() / 1e3)
        try:
            engine.step()
            print(f"stage {stage}, autocast {autocast}: the step ran")
        except ValueError as error:
            print(f"stage {stage}, autocast {autocast}: ValueError: {error}")
