"""At stage 3, the gradients of a leaf module that returns a dict are not reduced. On a CPU the step then raises."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


class Leaf(nn.Sequential):
    def forward(self, inputs):
        return {"states": super().forward(inputs)}


class AroundALeaf(nn.Sequential):
    def __init__(self, inner):
        super().__init__(nn.Linear(4, 4), Leaf(inner))
        deepspeed.utils.set_z3_leaf_modules(self, [Leaf])

    def forward(self, inputs):
        return super().forward(inputs)["states"]


def run(triggered):
    model = AroundALeaf(nn.Linear(4, 4))
    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 3 if triggered else 2, "stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0},
    )
    engine.backward(engine(torch.ones(2, 4)).square().sum())
    engine.step()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("stage 2: it runs", flush=True)
    try:
        run(triggered=True)
    except RuntimeError:
        if "p.grad.record_stream" not in traceback.format_exc():
            raise
        print("stage 3: RuntimeError at `p.grad.record_stream`")
        sys.exit(1)
    print("stage 3: it runs")
