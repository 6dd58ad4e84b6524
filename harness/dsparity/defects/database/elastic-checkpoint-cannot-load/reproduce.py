"""An elastic checkpoint of torch's Adam cannot be loaded."""

import contextlib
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


def build(elastic):
    model = nn.Linear(4, 4)
    return start(model, torch.optim.AdamW(model.parameters()), {"stage": 2, "elastic_checkpoint": elastic})


def run(triggered):
    step(engine := build(triggered), torch.ones(1, 4))
    engine.save_checkpoint(".")
    build(triggered).load_checkpoint(".")


def main(triggered):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run(triggered)


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    main(triggered=False)
    print("without elastic_checkpoint: it runs", flush=True)
    try:
        main(triggered=True)
    except AssertionError:
        if "assert BASE_OPTIMIZER_STATE_STEP in" not in traceback.format_exc():
            raise
        print("with it: AssertionError at `assert BASE_OPTIMIZER_STATE_STEP in ...`")
        sys.exit(1)
    print("with it: it runs")
