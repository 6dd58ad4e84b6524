"""The flops profiler reads a recurrent layer's weights on rank 0 alone, which at stage 3 gathers them there."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


def main(rank, folder, profiled):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GRUCell(8, 8), torch.nn.Linear(8, 2))
    zero = {"stage": 3, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 0}
    zero |= {"stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": 0}  # as in a model too large to keep
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
    config["flops_profiler"] = {"enabled": profiled, "output_file": f"{folder}/profile.txt"}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    for _ in range(3):
        engine.backward(engine(torch.randn(2, 8)).sum())
        engine.step()


if __name__ == "__main__":
    for profiled in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, profiled), nprocs=2, start_method="fork")
                print(f"profiler {profiled}: trains", flush=True)
            except torch.multiprocessing.ProcessExitedException as error:
                print(f"profiler {profiled}: {error.signal_name}", flush=True)
