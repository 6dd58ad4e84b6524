"""A training under DeepCompile cannot go on from its own checkpoint. It needs two GPUs."""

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


def train(rank, folder, resumes, raised):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store-{resumes}", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
        "compile": {"deepcompile": True},
    }
    model = Model()
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="eager")
    if resumes:
        engine.load_checkpoint(folder)
    try:
        engine.backward(engine(torch.randn(4, 32).to(engine.device)))
    except RuntimeError as error:
        if not resumes or "'NoneType' object is not iterable" not in str(error):
            raise
        raised.value = True
    else:
        engine.step()
        engine.save_checkpoint(folder)


raised = multiprocessing.Value("b")
with tempfile.TemporaryDirectory() as folder:
    for resumes in (False, True):
        torch.multiprocessing.start_processes(train, (folder, resumes, raised), nprocs=2, start_method="fork")
        print("resumed:" if resumes else "from the start:", "raises" if raised.value else "trains", flush=True)
sys.exit(raised.value)
