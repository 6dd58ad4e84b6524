"""`pipeline_loading_checkpoint` passes its turn on from a node's last rank, though the next node does not wait."""

import datetime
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


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def main(rank, folder, nodes, loading):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank % (2 // nodes)), WORLD_SIZE="2")
    patience = datetime.timedelta(seconds=30)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2, timeout=patience)
    model = nn.Linear(8, 8)
    engine = start(model, torch.optim.AdamW(model.parameters()), {"stage": 3, "pipeline_loading_checkpoint": True})
    step(engine, torch.randn(2, 8))
    engine.save_checkpoint(folder)
    loading.set()
    engine.load_checkpoint(folder)


if __name__ == "__main__":
    for nodes in (1, 2):
        loading = multiprocessing.Event()
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, nodes, loading), nprocs=2, start_method="fork")
            except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
                if nodes == 1 or not loading.is_set():
                    raise
                print("2 ranks on 2 nodes: loading crashes or times out")
                sys.exit(1)
        print(f"2 ranks on {nodes} node(s): it loads", flush=True)
