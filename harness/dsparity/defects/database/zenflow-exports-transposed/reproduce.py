"""At stage 3, ZenFlow exports its matrices transposed. It builds DeepSpeedCPUAdam."""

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


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def build():
    torch.manual_seed(0)
    zero = {
        "stage": 3,
        "offload_optimizer": {"device": "cpu"},
        "stage3_param_persistence_threshold": 0,
        "stage3_gather_16bit_weights_on_model_save": True,
    }
    zero["zenflow"] = {"topk_ratio": 0.25, "select_strategy": "step", "select_interval": 99, "update_interval": 2}
    model = nn.Sequential(nn.Linear(16, 12), nn.Linear(12, 8))
    return configured(model, {"type": "AdamW", "params": {"lr": 0.1}}, zero)


def is_present():
    build().save_16bit_model(".", "model.pt")
    dist.barrier()
    shape = list(torch.load("model.pt")["0.weight"].shape)
    say(f"a 12 x 16 weight is exported as {shape}")
    return shape != [12, 16]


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
