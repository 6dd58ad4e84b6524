"""`safe_get_full_grad` and `safe_set_full_grad`, with the optimizer on the device and offloaded."""

import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_grad, safe_set_full_grad


def after_backward(stage, offloaded, **more):
    """An engine whose one weight is 0 and has a gradient of 100."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    zero = {"stage": stage, "reduce_bucket_size": 100, "offload_optimizer": {"device": "cpu" if offloaded else "none"}}
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero, "gradient_clipping": 1.0, **more}
    config |= {"zero_allow_untested_optimizer": True, "zero_force_ds_cpu_optimizer": False}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    engine.backward(engine(torch.full((1, 1), 100.0, device=engine.device)).sum())
    return engine


def edited(offloaded):
    engine = after_backward(2, offloaded)
    safe_set_full_grad(engine.module.weight, torch.full((1, 1), 0.5))
    engine.step()
    return -safe_get_full_fp32_param(engine.module.weight).item()


def read(offloaded):
    engine = after_backward(3, offloaded, managed_gradient_accumulation=False)
    return safe_get_full_grad(engine.module.weight).item()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    print(f"set to 0.5, under a limit of 1: applied as {edited(False):.3g}, and offloaded as {edited(True):.3g}")
    print(f"100, under unmanaged accumulation: read as {read(False):g}, and offloaded as {read(True):g}")
