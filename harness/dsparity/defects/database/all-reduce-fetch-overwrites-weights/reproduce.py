"""Stage 3's fetch by all-reduce lets a weight's padding overwrite the next weight."""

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


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def is_present():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # so that the padding, which is never set, holds NaN
    model, inputs = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.ones(3)
    wanted = model(inputs).detach()
    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 3, "stage3_use_all_reduce_for_fetch_params": True, "stage3_param_persistence_threshold": 0},
    )
    off = distance(engine(inputs), wanted)
    say(f"with sizes that the ranks do not divide, the output is {'right' if off < 1e-5 else 'wrong'}")
    return not off < 1e-5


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
