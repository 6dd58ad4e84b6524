"""Combining the ranks' losses by a differentiable all-gather makes gradients too large by the size of the group."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel import parallel_state_sp
from torch.distributed.nn.functional import all_gather


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    parallel_state_sp.initialize_sequence_parallel(2)  # as UlyssesSPAttentionHF.register_with_transformers does
    group = parallel_state_sp.get_sequence_parallel_group()

    for stage in (1, 3):
        model = torch.nn.Linear(4, 1, bias=False)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "sequence_parallel_size": 2,
            "gradient_clipping": 0,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
        }
        optimizer = torch.optim.AdamW(model.parameters())
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config, mpu=parallel_state_sp)[0]
        # Each rank holds 3 of the 6 tokens. The mean loss over all six has a gradient of 1 for each weight.
        own_mean = engine(torch.ones(1, 3, 4, device=engine.device)).mean()
        engine.backward(torch.stack(all_gather(own_mean, group=group)).mean())
        gradient = deepspeed.utils.safe_get_full_grad(model.weight)[0, 0].item()
        if rank == 0:
            print(f"stage {stage}: gradient {gradient:g}, unsharded 1", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
