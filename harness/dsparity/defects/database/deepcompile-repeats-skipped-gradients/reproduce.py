"""DeepCompile at stage 3 steps a layer that the step skipped, on its last gradient. It needs two GPUs."""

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
from deepspeed.utils import safe_get_full_fp32_param


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)

    def forward(self, batch, skips):
        hidden = self.always(batch)
        return (hidden if skips else self.sometimes(hidden)).square().mean()


def train(rank, folder, compiles, moved):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000},
        "zero_allow_untested_optimizer": True,
        "compile": {"deepcompile": compiles},
    }
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # which moves nothing without a gradient
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    if compiles:
        engine.compile(backend="eager")
    for skips in (False, True):
        before = safe_get_full_fp32_param(model.sometimes.weight).clone()
        engine.backward(engine(torch.randn(4, 32).to(engine.device), skips))
        engine.step()
    moved.value = (safe_get_full_fp32_param(model.sometimes.weight) - before).norm().item()


moved = multiprocessing.Value("d")
for compiles in (False, True):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder, compiles, moved), nprocs=2, start_method="fork")
    print(f"{'with' if compiles else 'without'} DeepCompile, the skipped layer moves by {moved.value:.3g}", flush=True)
sys.exit(moved.value > 0)
