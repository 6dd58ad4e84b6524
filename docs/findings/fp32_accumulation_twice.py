"""At stage 1 in bf16 with fp32 accumulation, the first of two backward passes through a graph counts twice."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

for dtype in ("bf16", "fp32"):
    model = torch.nn.Linear(4, 1, bias=False)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "bf16": {"enabled": True},
        "data_types": {"grad_accum_dtype": dtype},
        "zero_optimization": {"stage": 1, "reduce_bucket_size": 100},
        "zero_allow_untested_optimizer": True,
    }
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    before = deepspeed.utils.safe_get_full_fp32_param(model.weight).clone()
    loss = engine(torch.ones(1, 4, dtype=torch.bfloat16, device=engine.device)).sum()
    for gradient, last in ((1, False), (10, True)):
        engine.set_gradient_accumulation_boundary(last)
        engine.backward(gradient * loss, retain_graph=not last)
    engine.step()
    applied = (before - deepspeed.utils.safe_get_full_fp32_param(model.weight)).mean()
    print(f"accumulating 1 and 10 in {dtype} applies {applied:.0f}")
