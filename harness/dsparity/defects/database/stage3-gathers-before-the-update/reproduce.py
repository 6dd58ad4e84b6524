"""ZeRO stage 3 gathers the weights on a stream that does not wait for the optimizer's step. It needs two GPUs."""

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


class Model(torch.nn.Sequential):
    def forward(self, batch):
        return super().forward(batch).square().mean()


def second_loss(busy):
    """The first loss after the first update. `busy` keeps the GPU behind the host, as a large model's update does."""
    torch.manual_seed(0)
    model = Model(*(torch.nn.Linear(32, 32) for _ in range(3)))
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000, "stage3_param_persistence_threshold": 0},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    if busy:
        optimizer.register_step_pre_hook(lambda *_: torch.get_device_module(engine.device)._sleep(10**9))
    batch = torch.randn(4, 32).to(engine.device)
    for _ in range(2):
        engine.backward(engine(batch))
        engine.step()
    return engine(batch).item()


def main(rank, folder, verdict):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    idle, busy = second_loss(False), second_loss(True)
    if rank == 0:
        print(f"loss after one update: {idle:.4f} on an idle GPU, {busy:.4f} on a busy one", flush=True)
        verdict.value = abs(busy / idle - 1) > 0.01


verdict = multiprocessing.Value("b", 0)
with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=2, start_method="fork")
sys.exit(verdict.value)
