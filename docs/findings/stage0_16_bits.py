"""Without ZeRO, fp16 gradients are divided by a loss scale that was never applied, and Adam starts a step ahead."""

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


def first_update(stage, optimizer, precision):
    """How far one step with a learning rate of 0.5 moves a weight whose gradient is 1. It should be 0.5."""
    model = torch.nn.Linear(4, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    config = {
        "train_batch_size": 1,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
        **precision,
    }
    engine = deepspeed.initialize(model=model, optimizer=optimizer(model.parameters(), lr=0.5), config=config)[0]
    engine.backward(engine(torch.ones(1, 4, dtype=model.weight.dtype, device=engine.device)).sum())
    engine.step()
    return -model.weight[0, 0].item()


for name, optimizer, precision in (
    ("fp16 with SGD, loss scale 256", torch.optim.SGD, {"fp16": {"enabled": True, "initial_scale_power": 8}}),
    ("bf16 with AdamW", torch.optim.AdamW, {"bf16": {"enabled": True}}),
):
    without_zero, with_zero = (first_update(stage, optimizer, precision) for stage in (0, 1))
    print(f"{name}: stage 0 moves {without_zero:.4f}, stage 1 moves {with_zero:.4f}")
