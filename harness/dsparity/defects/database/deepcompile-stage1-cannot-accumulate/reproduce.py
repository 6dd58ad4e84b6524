"""DeepCompile at ZeRO stage 1 aborts in the second step if gradients are accumulated. It needs two GPUs."""

import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(32, 32)

    def forward(self, batch):
        return self.layer(batch).square().mean()


def train(rank, accumulation, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": accumulation,
        "zero_optimization": {"stage": 1, "reduce_bucket_size": 10_000},
        "compile": {"deepcompile": True},
    }
    model = Model()
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="eager")
    for _ in range(2 * accumulation):
        engine.backward(engine(torch.randn(4, 32).to(engine.device)))
        engine.step()


for accumulation in (1, 2):
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.start_processes(train, (accumulation, folder), nprocs=2, start_method="fork")
            print(f"accumulation {accumulation}: trains", flush=True)
        except torch.multiprocessing.ProcessExitedException as error:
            if accumulation == 1 or error.signal_name != "SIGABRT":
                raise
            print(f"accumulation {accumulation}: {error.signal_name}", flush=True)
            sys.exit(1)
