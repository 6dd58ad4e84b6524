"""Under Muon at stage 2 with fp32 accumulation, the biases get no gradient."""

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


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


MUON = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}


def is_present():
    for dtype in ("bf16", "fp32"):
        model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)))
        precision = {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": dtype}}
        engine = configured(model, MUON, {"stage": 2, "reduce_bucket_size": 10**4}, **precision)
        before = [layer.bias.detach().clone() for layer in model]
        step(engine, torch.eye(16, dtype=torch.bfloat16))
        moved = sum(not layer.bias.equal(bias) for layer, bias in zip(model, before, strict=True))
        say(f"accumulating in {dtype}, {moved} of 4 biases learn")
    return moved < 4


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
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
