"""`safe_get_full_grad` and `safe_set_full_grad`, with the optimizer on the device and offloaded."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_grad, safe_set_full_grad


def after_backward(stage, offloaded, **more):
    """An engine whose weights are 0 and have a gradient of 100, the mean of 50 and 150."""
    model = torch.nn.Linear(1, 4, bias=False)
    torch.nn.init.zeros_(model.weight)
    zero = {"stage": stage, "reduce_bucket_size": 100, "offload_optimizer": {"device": "cpu" if offloaded else "none"}}
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero, "gradient_clipping": 1.0, **more}
    config |= {"zero_allow_untested_optimizer": True, "zero_force_ds_cpu_optimizer": False}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    engine.backward(engine(torch.full((1, 1), 50.0 + 100 * dist.get_rank())).sum())
    return engine


def edited(offloaded):
    engine = after_backward(2, offloaded)
    safe_set_full_grad(engine.module.weight, torch.full((4, 1), 0.25))
    engine.step()
    return -safe_get_full_fp32_param(engine.module.weight)[0].item()


def read(stage, offloaded):
    engine = after_backward(stage, offloaded, managed_gradient_accumulation=False)
    try:
        return f"{safe_get_full_grad(engine.module.weight)[0].item():g}"
    except ValueError:
        return "an error"


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    lines = [f"set to 0.25, under a limit of 1: applied as {edited(False):.3g}, and offloaded as {edited(True):.3g}"]
    for stage in (1, 2, 3):
        lines += [
            f"100, unmanaged at stage {stage}: read as {read(stage, False)}, and offloaded as {read(stage, True)}"
        ]
    if rank == 0:
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
