"""Stage 1 in fp16 with `grad_accum_dtype` fp32 applies wrong gradients."""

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
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zeroed(model):
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return model


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


PRECISION = {"fp16": {"enabled": True, "loss_scale": 16}, "data_types": {"grad_accum_dtype": "fp32"}}


class Model(nn.Sequential):
    def forward(self, inputs):
        return sum(layer(inputs) for layer in self)


def is_present():
    """The gradient is 1 on one rank and 3 on the other."""
    model = zeroed(Model(*(nn.Linear(2, 2, bias=False) for _ in range(4))))
    engine = start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 1}, **PRECISION)
    step(engine, torch.full((2,), 1.0 + 2 * dist.get_rank(), dtype=torch.half))
    applied = sorted({round(-one, 2) for weight in model.parameters() for one in weight.flatten().tolist()})
    say(f"gradients of 2 are applied as {applied}")
    return applied != [2]


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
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
