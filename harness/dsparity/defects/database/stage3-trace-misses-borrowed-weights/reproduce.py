"""At stage 3, a model with torch's attention raises after a loaded checkpoint and `GatheredParameters`."""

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


def run(triggered):
    model = nn.Sequential(*(nn.TransformerEncoderLayer(8, 1, 8, 0.0) for _ in range(2)))
    engine = start(
        model,
        torch.optim.AdamW(model.parameters()),
        {"stage": 3 if triggered else 2, "stage3_param_persistence_threshold": 10},
    )
    engine.save_checkpoint(".")
    engine.load_checkpoint(".")
    for done in range(5):
        if done == 3:
            with deepspeed.zero.GatheredParameters(list(engine.parameters())):
                pass
        step(engine, torch.randn(2, 3, 8))


def main(rank, folder, triggered):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.chdir(folder)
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
    print("stage 2: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "tracing error at step" not in str(error):
            raise
        print("stage 3: RuntimeError: ... tracing error at step ...")
        sys.exit(1)
    print("stage 3: it runs")
