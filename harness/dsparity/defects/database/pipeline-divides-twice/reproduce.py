"""A pipeline's earlier stages divide by the accumulation steps twice."""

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
from deepspeed.pipe import PipelineModule
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def gradients():
    """As two pipeline stages apply them. Each is 1, in each of 4 micro-batches."""
    layers = [nn.Linear(1, 1, bias=False) for _ in range(2)]
    for layer in layers:
        nn.init.ones_(layer.weight)
    model = PipelineModule(layers, num_stages=2, loss_fn=lambda output, _: output.sum(), partition_method="uniform")
    engine = start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 0}, gradient_accumulation_steps=4)
    engine.train_batch(iter([(torch.ones(1, 1), torch.ones(1, 1))] * 4))
    moves = [None, None]
    dist.all_gather_object(moves, 1 - layers[dist.get_rank()].weight.item())
    say(f"the two stages apply gradients of 1 as {moves}")
    return moves


def is_present():
    first, last = gradients()
    return first < last / 2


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
