"""At stage 2, Muon's update is wrong for a matrix that lies on two ranks."""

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


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


MUON = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}


def update(stage):
    torch.manual_seed(0)
    model = nn.Linear(16, 16, bias=False)
    engine, before = configured(model, MUON, {"stage": stage}), model.weight.detach().clone()
    noise = torch.randn(2, 16, 16)
    engine.backward((engine(torch.eye(16)) * (noise[dist.get_rank()] if stage == 2 else noise.mean(0))).sum())
    engine.step()
    return model.weight.detach() - before


def is_present():
    off = distance(update(2), update(1))
    say(f"the update is {off:.1f} from that of ranks which all have the mean gradient")
    return off > 0.1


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
