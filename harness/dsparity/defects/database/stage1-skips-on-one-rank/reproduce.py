"""At stage 1 in fp16, only the rank whose partition overflowed skips the step."""

import contextlib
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


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


class Model(nn.Sequential):
    def forward(self, inputs):
        return sum(layer(inputs) for layer in self)


def is_present():
    model = Model(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    engine = start(
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        {"stage": 1},
        **{"fp16": {"enabled": True, "initial_scale_power": 4}},
    )
    model[0].weight.register_hook(lambda gradient: gradient * float("inf"))
    engine.backward(engine(torch.ones(2, dtype=torch.half)).sum())
    check, overflowed = engine.optimizer.check_overflow, [None, None]

    def check_and_stop(*arguments, **options):
        """Ranks that disagree would hang in the rest of the step."""
        check(*arguments, **options)
        raise StopIteration

    engine.optimizer.check_overflow = check_and_stop
    with contextlib.suppress(StopIteration):
        engine.step()
    dist.all_gather_object(overflowed, bool(engine.optimizer.overflow))
    say(f"whether each rank takes the step to have overflowed: {overflowed}")
    return overflowed[0] != overflowed[1]


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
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
