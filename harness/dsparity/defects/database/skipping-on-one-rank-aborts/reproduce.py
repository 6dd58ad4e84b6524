"""At stages 1 and 2, the ranks fall out of step if only some of them use a parameter."""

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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


class Model(nn.Module):
    def __init__(self, uses_extra):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 1)
        self.extra, self.uses_extra = nn.Parameter(torch.ones(30, 4)), uses_extra

    def forward(self, inputs):
        hidden = self.first(inputs)
        return self.last(hidden + hidden @ self.extra.T @ self.extra if self.uses_extra else hidden)


def run(triggered):
    model = Model(not triggered or dist.get_rank() == 0)
    step(start(model, torch.optim.AdamW(model.parameters()), {"stage": 2}), torch.ones(2, 4))


def main(rank, folder, triggered):
    dist.set_debug_level(dist.DebugLevel.DETAIL)  # so that collectives which differ raise, and do not hang
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered)
    dist.barrier()


def launch(triggered):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, triggered), nprocs=2, start_method="fork")


if __name__ == "__main__":
    launch(triggered=False)
    print("used on both ranks: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "Detected mismatch between collectives" not in str(error):
            raise
        print("used on one: RuntimeError: ... Detected mismatch between collectives ...")
        sys.exit(1)
    print("used on one: it runs")
