"""DeepCompile with the optimizer and the parameters on the CPU steps on zero gradients. It needs two GPUs."""

import multiprocessing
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


def train(rank, deepcompile, folder, is_stuck):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    on_cpu = {"device": "cpu", "pin_memory": True}
    offloads = {"offload_optimizer": on_cpu, "offload_param": on_cpu}
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000, **offloads},
        "zero_force_ds_cpu_optimizer": False,
        "compile": {"deepcompile": deepcompile},
    }
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    if deepcompile:
        engine.compile(backend="eager")
    batch, losses = torch.randn(4, 32).to(engine.device), []
    for _ in range(3):
        loss = engine(batch)
        engine.backward(loss)
        engine.step()
        losses.append(f"{loss.item():.4f}")
    if rank == 0:
        print(f"DeepCompile {deepcompile}: losses", *losses, flush=True)
        is_stuck[deepcompile] = len(set(losses)) == 1


is_stuck = multiprocessing.Array("b", 2)
for deepcompile in (False, True):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (deepcompile, folder, is_stuck), nprocs=2, start_method="fork")
sys.exit(is_stuck[:] == [0, 1])
