"""At stage 2, ZenFlow steps other columns than the most important. It builds DeepSpeedCPUAdam."""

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


def build():
    torch.manual_seed(0)
    zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
    zero["zenflow"] = {"topk_ratio": 0.25, "select_strategy": "step", "select_interval": 99, "update_interval": 2}
    model = nn.Sequential(nn.Linear(16, 12), nn.Linear(12, 8))
    return configured(model, {"type": "AdamW", "params": {"lr": 0.1}}, zero)


def is_present():
    engine, inputs, important = build(), torch.ones(1, 16), [2, 5, 8, 14]
    inputs[0, important] = 9
    before = engine.module[0].weight.detach().clone()
    step(engine, inputs)
    moved = (engine.module[0].weight != before).any(0).nonzero().flatten().tolist()
    say(f"columns {important} have the largest gradients, and {moved} are stepped")
    return len(moved) == len(important) and moved != important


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
