"""In the step at which the fp16 loss scale doubles, ZeRO unscales by the new value and so halves the gradient."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # for a CPU

for stage in (1, 2, 3):
    model = torch.nn.Linear(4, 1, bias=False)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "fp16": {"enabled": True, "initial_scale_power": 4, "loss_scale_window": 2},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
        "zero_allow_untested_optimizer": True,
    }
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    applied = []
    for _ in range(5):  # the gradient is 1 at every step
        before = deepspeed.utils.safe_get_full_fp32_param(model.weight).clone()
        engine.backward(engine(torch.ones(1, 4, dtype=torch.half, device=engine.device)).sum())
        engine.step()
        applied.append(round((before - deepspeed.utils.safe_get_full_fp32_param(model.weight)).mean().item(), 3))
    print(f"stage {stage}: gradients applied {applied}")
