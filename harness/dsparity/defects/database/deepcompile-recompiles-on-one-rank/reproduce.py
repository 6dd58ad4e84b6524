"""Under DeepCompile, the ranks fall out of step when only one gets a batch of a new shape. It needs two GPUs."""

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

SECONDS = 45


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(32, 32)

    def forward(self, batch):
        return self.layer(batch).square().mean()


def train(rank, lengths, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
        "compile": {"deepcompile": True},
    }
    model = Model()
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="eager")
    for length in (8, lengths[rank]):
        engine.backward(engine(torch.randn(4, length, 32).to(engine.device)))
        engine.step()


def outcome(lengths):
    with tempfile.TemporaryDirectory() as folder:
        ranks = torch.multiprocessing.start_processes(
            train, (lengths, folder), nprocs=2, join=False, start_method="fork"
        )
        try:
            return "trains" if any(ranks.join(SECONDS) for _ in ranks.processes) else "hangs"
        except torch.multiprocessing.ProcessExitedException as error:
            return error.signal_name
        finally:
            for one in ranks.processes:
                one.kill()


outcomes = []
for lengths in ((5, 5), (8, 5)):
    outcomes.append(outcome(lengths))
    print(f"a first batch of length 8, then lengths {lengths}: {outcomes[-1]}", flush=True)
sys.exit(2 if outcomes[0] != "trains" else outcomes[1] != "trains")
