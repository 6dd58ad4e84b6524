"""A weight that is frozen in a step's last micro-batch loses its gradient, or at stage 0 that gradient's reduction."""

import multiprocessing
import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def applied(stage):
    model = nn.Sequential(nn.Linear(1, 1))
    nn.init.zeros_(model[0].bias)
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2, "gradient_clipping": 0}
    config |= {"zero_optimization": {"stage": stage, "reduce_bucket_size": 1000}, "zero_allow_untested_optimizer": True}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    for learns in (True, False):
        model[0].bias.requires_grad_(learns)
        engine.backward(engine(torch.ones(1)).sum() * (1 + 2 * dist.get_rank()))
        engine.step()
    with deepspeed.zero.GatheredParameters([model[0].bias]):
        return abs(model[0].bias.item())


def is_present():
    found = {stage: applied(stage) for stage in range(4)}
    if dist.get_rank() == 0:
        print(
            "a mean gradient of 1 is applied as", ", ".join(f"{one:g} at stage {stage}" for stage, one in found.items())
        )
    return set(found.values()) != {1}


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    if is_present():
        verdict.value = 1
    dist.barrier()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=2, start_method="fork")
    sys.exit(verdict.value)
