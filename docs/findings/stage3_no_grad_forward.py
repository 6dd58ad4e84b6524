"""Under ZeRO stage 3, a no_grad forward between forward and backward stops backward from releasing parameters."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "zero_optimization": {
        "stage": 3,
        "reduce_bucket_size": 10_000,
        "stage3_prefetch_bucket_size": 0,
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "stage3_max_live_parameters": 0,
    },
}


def gathered_late_in_backward(extra_forward):
    """The share of the parameters that is gathered when backward reaches the input."""
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(12)))
    total = sum(parameter.numel() for parameter in model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=CONFIG)[0]
    gathered = []
    for _ in range(3):
        batch = torch.randn(4, 32, requires_grad=True)
        batch.register_hook(lambda _: gathered.append(sum(p.numel() for p in model.parameters())))  # 0 if partitioned
        loss = engine(batch).square().mean()
        if extra_forward:
            with torch.no_grad():
                engine(torch.randn(4, 32))
        engine.backward(loss)
        engine.step()
    return gathered[-1] / total


without, with_it = gathered_late_in_backward(False), gathered_late_in_backward(True)
print(f"gathered at the end of backward: {without:.0%} without the no_grad forward, {with_it:.0%} with it")
