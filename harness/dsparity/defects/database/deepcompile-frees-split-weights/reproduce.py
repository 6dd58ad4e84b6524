"""DeepCompile at stage 3 frees a weight while pieces of it are still to be used. It needs two GPUs."""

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
    def __init__(self, crosses):
        super().__init__()
        self.crosses, self.attention = crosses, torch.nn.MultiheadAttention(32, 2)

    def forward(self, batch):
        memory = batch.cos() if self.crosses else batch  # for another memory, torch splits `in_proj_weight`
        return self.attention(batch, memory, memory)[0].square().mean()


def train(rank, folder, crosses, is_right):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000, "stage3_param_persistence_threshold": 0},
        "compile": {"deepcompile": True},
    }
    torch.manual_seed(0)
    model, batch = Model(crosses), torch.randn(3, 4, 32)
    wanted = model(batch).item()
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="eager")
    try:
        engine.backward(loss := engine(batch.to(engine.device)))
        is_right.value, said = abs(loss.item() / wanted - 1) < 0.001, f"a loss of {loss.item():.5f} for {wanted:.5f}"
    except RuntimeError as error:
        if not crosses:
            raise
        said = str(error).splitlines()[0]
    if rank == 0:
        print(f"{'cross' if crosses else 'self'}-attention: {said}", flush=True)


for crosses in (False, True):
    is_right = multiprocessing.Value("b")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder, crosses, is_right), nprocs=2, start_method="fork")
sys.exit(not is_right.value)
