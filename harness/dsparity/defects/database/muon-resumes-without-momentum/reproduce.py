"""With `save_muon_momentum_buffer_in_memory`, a resumed Muon has lost its momentum."""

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
from deepspeed.utils import safe_get_full_fp32_param
from torch import nn


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


MUON = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}


def stepped(engine):
    torch.manual_seed(engine.global_steps)
    engine.backward((engine(torch.eye(16)) * torch.randn(16, 16)).sum())
    engine.step()
    return safe_get_full_fp32_param(engine.module.weight)


def is_present():
    for kept in (False, True):
        zero = {"stage": 3, "reduce_scatter": False, "save_muon_momentum_buffer_in_memory": kept}
        engine, resumed = (configured(nn.Linear(16, 16, bias=False), MUON, zero) for _ in range(2))
        before = stepped(engine)
        engine.save_checkpoint(".", str(kept))
        resumed.load_checkpoint(".", str(kept))
        off = distance(stepped(resumed) - before, stepped(engine) - before)
        say(f"momentum in memory {kept}: the update after a resume is off by {off:.1f}")
    return off > 0.1


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    os.chdir(folder)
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
