"""DeepCompile copies weights back to the CPU on a stream that the optimizer does not wait for. It needs two GPUs."""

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
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(1)))

    def forward(self, batch):
        return self.layers(batch).float().square().mean()


def train(rank, waits, folder, last_losses):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    if backend == "emulated":  # where work would otherwise be done as soon as it is launched
        torch.emulated.hold_back_side_streams()
    on_cpu = {"device": "cpu", "pin_memory": True}
    offloads = {"offload_optimizer": on_cpu, "offload_param": on_cpu}
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000, **offloads},
        "zero_force_ds_cpu_optimizer": False,
        "compile": {"deepcompile": True, "offload_parameters": True},
    }
    torch.manual_seed(0)
    model = Model()
    # The gradients are lost here, so it takes weight decay to move the weights.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, weight_decay=1.0)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.compile(backend="eager")
    batch = torch.randn(4, 32).to(engine.device)
    for _ in range(4):
        loss = engine(batch)
        engine.backward(loss)
        if waits:
            get_accelerator().synchronize()
        engine.step()
    if rank == 0:
        last_losses[waits] = loss.item()
        print(f"synchronize before the step {waits}: the last loss is {loss.item():.5f}", flush=True)


last_losses = multiprocessing.Array("d", 2)
for waits in (True, False):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (waits, folder, last_losses), nprocs=2, start_method="fork")
sys.exit(not abs(last_losses[False] / last_losses[True] - 1) < 0.001)
