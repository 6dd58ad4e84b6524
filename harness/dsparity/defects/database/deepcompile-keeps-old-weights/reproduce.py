"""After a graph break, DeepCompile at stage 3 computes with the weights of the step before. It needs two GPUs."""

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
        self.first, self.last = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)

    def forward(self, batch):
        hidden = self.first(batch)
        hidden = hidden if hidden.isfinite().all() else hidden.nan_to_num()  # breaks the graph
        return self.last(hidden)


def train(rank, folder, is_wrong):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    get_accelerator().set_device(rank)
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 10_000},
        "compile": {"deepcompile": True},
    }
    torch.manual_seed(0)
    model, plain, batch = Model(), Model(), torch.randn(4, 8, 32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.compile()
    ratios = []
    for _ in range(9):
        plain.load_state_dict({name: safe_get_full_fp32_param(one).cpu() for name, one in model.named_parameters()})
        loss, right = engine(batch.to(engine.device)).square().mean(), plain(batch).square().mean()
        engine.backward(loss)
        engine.step()
        ratios.append(loss.item() / right.item())
    if rank == 0:
        print("each step's loss over PyTorch's with the same weights:", *(f"{one:.3f}" for one in ratios), flush=True)
        is_wrong.value = any(abs(one - 1) > 1e-3 for one in ratios)


is_wrong = multiprocessing.Value("b")
with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(train, (folder, is_wrong), nprocs=2, start_method="fork")
sys.exit(is_wrong.value)
