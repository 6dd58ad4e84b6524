"""The engine's backward hooks refuse a pipeline's own backward pass."""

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
from deepspeed.pipe import PipelineModule
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def run(triggered):
    layers, ones = [nn.Linear(1, 1) for _ in range(2)], torch.ones(1, 1)
    if triggered:
        model = PipelineModule(layers, num_stages=2, loss_fn=lambda output, _: output.sum(), partition_method="uniform")
        start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 0}).train_batch(iter([(ones, ones)]))
    else:
        model = nn.Sequential(*layers)
        step(start(model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 0}), ones)


def main(rank, folder, triggered):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered)
    dist.barrier()


def launch(triggered):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, triggered), nprocs=2, start_method="fork")


if __name__ == "__main__":
    launch(triggered=False)
    print("a plain model: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "Direct calls to tensor.backward() are not supported" not in str(error):
            raise
        print("a pipeline:", str(error).strip().splitlines()[-1][:120])
        sys.exit(1)
    print("a pipeline: it runs")
