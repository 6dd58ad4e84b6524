"""DeepCompile cannot compile a model with a parameter of no dimensions. It needs two GPUs."""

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
    def __init__(self, shape):
        super().__init__()
        self.layer, self.scale = torch.nn.Linear(32, 32), torch.nn.Parameter(torch.ones(shape))

    def forward(self, batch):
        return (self.layer(batch) * self.scale).square().mean()


def train(rank, folder, stage, shape, raised):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 10_000},
        "compile": {"deepcompile": True},
    }
    model = Model(shape)
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="eager")
    try:
        engine.backward(engine(torch.randn(4, 32).to(engine.device)))
    except RuntimeError as error:
        if shape or "reduce() of empty iterable" not in str(error):
            raise
        raised.value = True


outcomes = []
for stage, shape in ((3, (1,)), (1, ()), (2, ()), (3, ())):
    outcomes.append(raised := multiprocessing.Value("b"))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder, stage, shape, raised), nprocs=2, start_method="fork")
    print(f"stage {stage}, a parameter of shape {shape}: {'raises' if raised.value else 'trains'}", flush=True)
sys.exit(any(one.value for one in outcomes))
