"""Given a ready model and a sequence-parallel mpu, stage 3 never combines the gradients of the sequence's ranks."""

import os
import tempfile
from types import SimpleNamespace

import deepspeed
import torch
import torch.distributed as dist


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    alone, both = dist.new_subgroups(1)[0], dist.new_group()
    mpu = SimpleNamespace()
    for kind, group in {"model": alone, "data": alone, "sequence": both, "sequence_data": both}.items():
        setattr(mpu, f"get_{kind}_parallel_group", lambda group=group: group)
        setattr(mpu, f"get_{kind}_parallel_rank", group.rank)
        setattr(mpu, f"get_{kind}_parallel_world_size", group.size)

    for stage in (2, 3):
        model = torch.nn.Linear(4, 1, bias=False)
        zero = {"stage": stage, "reduce_bucket_size": 100}
        config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_optimization": zero}
        optimizer = torch.optim.AdamW(model.parameters())
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config, mpu=mpu)[0]
        # The two halves of the sequence contribute gradients of 1 and 10, so the whole has 11.
        engine.backward(engine(torch.full((1, 4), 10.0**rank, device=engine.device)).sum())
        gradients = [None, None]
        dist.all_gather_object(gradients, deepspeed.utils.safe_get_full_grad(model.weight)[0, 0].item())
        if rank == 0:
            print(f"stage {stage}: gradient on each rank {gradients}, unsharded 11.0", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
