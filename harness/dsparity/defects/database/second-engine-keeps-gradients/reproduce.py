"""Under ZeRO, what a generator's backward pass leaves in its critic outlives the critic's `zero_grad`."""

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


def start(model, stage):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_allow_untested_optimizer": True}
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 1000}
    return deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]


def applied(stage, earlier_passes):
    generator, critic = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    nn.init.constant_(generator.weight, 100)
    nn.init.zeros_(critic.weight)
    making, judging = start(generator, stage), start(critic, stage)
    if earlier_passes:
        judging.backward(sum(0 * judging(torch.ones(1)).sum() for _ in range(earlier_passes)))
        judging.step()
    making.backward(judging(making(torch.ones(1))).sum())
    making.step()
    judging.zero_grad()
    try:
        judging.backward(judging(torch.ones(1)).sum())
        judging.step()
    except (AttributeError, AssertionError) as error:
        return f"is lost in an {type(error).__name__}"
    with deepspeed.zero.GatheredParameters([critic.weight]):
        return f"is applied as {-critic.weight.item():g}"


def is_present():
    found = {(stage, passes): applied(stage, passes) for stage in (1, 2, 3) for passes in (0, 2)}
    for (stage, passes), words in found.items():
        after = ", after a step of two passes" if passes else ""
        print(f"stage {stage}{after}: the critic's gradient of 1 {words}")
    return set(found.values()) != {"is applied as 1"}


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
