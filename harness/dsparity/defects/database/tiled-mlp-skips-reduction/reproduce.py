"""`TiledMLP` in 4 shards, of which `torch.chunk` makes only 3 from 6 tokens."""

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


class Tiled(nn.Linear):
    def forward(self, hidden):
        return TiledMLP.apply(nn.Linear.forward, self, hidden, 4, [self.weight])


def applied(tokens):
    """The gradient is 1 on one rank and 3 on the other."""
    model = zeroed(Tiled(2, 2, bias=False))
    engine = start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 2})
    engine.backward(engine(torch.full((1, tokens, 2), 1.0 + 2 * dist.get_rank(), requires_grad=True)).mean(1).sum())
    engine.step()
    return [round(-one, 2) for one in model.weight.flatten().tolist()]


def is_present():
    for tokens in (8, 6):
        say(f"{tokens} tokens: gradients of 2 are applied as {(found := applied(tokens))}")
    return len(set(found)) > 1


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
