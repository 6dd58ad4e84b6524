"""`TiledMLP` behind a frozen embedding is never trained."""

import multiprocessing
import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


class Tiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.mlp, self.bias = nn.Embedding(1, 2), nn.Linear(2, 2), nn.Parameter(torch.zeros(2))

    def forward(self, tokens):
        hidden = TiledMLP.apply(nn.Linear.forward, self.mlp, self.embedding(tokens), 4, list(self.mlp.parameters()))
        return (hidden + self.bias).mean(1).sum()


def applied(is_frozen):
    model = zeroed(Tiled())
    model.embedding.requires_grad_(not is_frozen)
    engine = start(model, torch.optim.SGD([one for one in model.parameters() if one.requires_grad], lr=1), {"stage": 2})
    engine.backward(engine(torch.zeros(1, 8, dtype=torch.long)))
    engine.step()
    return abs(model.mlp.bias[0].item())


def is_present():
    for is_frozen in (False, True):
        found = applied(is_frozen)
        say(f"{'frozen' if is_frozen else 'trained'} embedding: the MLP's gradient of 1 is applied as {found:g}")
    return found == 0


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    if is_present():
        verdict.value = 1
    dist.barrier()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=2, start_method="fork")
    sys.exit(verdict.value)
