"""`pipeline_loading_checkpoint` passes its turn on from a node's last rank, though the next node does not wait."""

import datetime
import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


def main(rank, folder, nodes):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank % (2 // nodes)), WORLD_SIZE="2")
    patience = datetime.timedelta(seconds=30)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2, timeout=patience)
    model = torch.nn.Linear(8, 8)
    zero = {"stage": 3, "reduce_bucket_size": 1000, "pipeline_loading_checkpoint": True}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.backward(engine(torch.randn(2, 8)).sum())
    engine.step()
    engine.save_checkpoint(folder)
    engine.load_checkpoint(folder)


if __name__ == "__main__":
    for nodes in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, nodes), nprocs=2, start_method="fork")
                print(f"2 ranks on {nodes} node(s): loads", flush=True)
            except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
                print(f"2 ranks on {nodes} node(s): crashes or times out", flush=True)
