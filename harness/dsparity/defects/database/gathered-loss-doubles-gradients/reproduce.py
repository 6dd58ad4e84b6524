"""Combining the ranks' losses by a differentiable all-gather makes gradients too large by the size of the group."""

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
from deepspeed.runtime.sequence_parallel import parallel_state_sp
from deepspeed.utils import safe_get_full_grad
from torch import nn
from torch.distributed.nn.functional import all_gather


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def gradient(stage):
    """Each rank holds 3 of the 6 tokens. The mean loss over all six has a gradient of 1 for each weight."""
    model = nn.Linear(4, 1, bias=False)
    config = {"train_micro_batch_size_per_gpu": 1, "sequence_parallel_size": 2, "gradient_clipping": 0}
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 100}
    engine = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config, mpu=parallel_state_sp
    )[0]
    own_mean = engine(torch.ones(1, 3, 4)).mean()
    engine.backward(torch.stack(all_gather(own_mean, group=parallel_state_sp.get_sequence_parallel_group())).mean())
    return safe_get_full_grad(model.weight)[0, 0].item()


def is_present():
    parallel_state_sp.initialize_sequence_parallel(2)  # as UlyssesSPAttentionHF.register_with_transformers does
    gradients = {stage: gradient(stage) for stage in (1, 3)}
    for stage, found in gradients.items():
        say(f"stage {stage}: gradient {found:g}, unsharded 1")
    return max(gradients.values()) > 1.5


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
