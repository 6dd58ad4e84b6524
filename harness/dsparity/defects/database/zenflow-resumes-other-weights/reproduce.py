"""At stage 3, ZenFlow resumes from other weights than it saved. It builds DeepSpeedCPUAdam."""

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


def build(zenflow):
    torch.manual_seed(0)
    zero = {"stage": 3, "offload_optimizer": {"device": "cpu"}, "stage3_param_persistence_threshold": 0}
    if zenflow:
        zero["zenflow"] = {"topk_ratio": 0.25, "select_strategy": "step", "select_interval": 99, "update_interval": 2}
    model = nn.Sequential(nn.Linear(16, 12), nn.Linear(12, 8))
    return configured(model, {"type": "AdamW", "params": {"lr": 0.1}}, zero)


def train(engine, steps):
    for step in range(steps):
        inputs = torch.ones(1, 16)
        inputs[:, :8] = 9 if step < 2 else 0.1  # the important columns move from one rank's half to the other's
        engine.backward(engine(inputs.requires_grad_()).square().sum())
        engine.step()


def answer(engine):
    with torch.no_grad():
        return engine(torch.arange(16.0)[None])


def is_present():
    for zenflow in (False, True):
        engine, resumed = build(zenflow), build(zenflow)
        train(engine, 4)
        engine.save_checkpoint(".", str(zenflow))
        resumed.load_checkpoint(".", str(zenflow))
        off = distance(answer(resumed), answer(engine))
        say(f"ZenFlow {zenflow}: the resumed output is off by {off:.2f}")
    return off > 0.01


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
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
