"""An fp32 pipeline without ZeRO clips by the norm of its first stage's gradients alone."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    for stage in (0, 1):
        layers = [torch.nn.Linear(1, 1, bias=False) for _ in range(2)]
        for layer, weight in zip(layers, (4.0, 3.0), strict=True):  # so the gradients are 3 and 4, of norm 5
            torch.nn.init.constant_(layer.weight, weight)
        model = PipelineModule(layers, num_stages=2, loss_fn=lambda output, _: output.sum(), partition_method="uniform")
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": 1.0,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
            "zero_allow_untested_optimizer": True,
        }
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        engine.train_batch(iter([(torch.ones(1, 1), torch.ones(1, 1))]))
        moves = [None, None]
        dist.all_gather_object(moves, (4.0, 3.0)[rank] - layers[rank].weight.item())
        if rank == 0:
            print(f"stage {stage}: clipped to a norm of {torch.tensor(moves).norm():.2f} (limit 1)", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
