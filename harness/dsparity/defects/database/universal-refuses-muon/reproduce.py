"""A universal checkpoint holds no optimizer's state but Adam's two moments. Here it lacks that of AMSGrad."""

import contextlib
import os
import re
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def convert(engine):
    """Leaves a checkpoint under the tag `saved`, and its universal form under `universal`."""
    engine.save_checkpoint(".", "saved")
    if dist.get_rank() == 0:
        sys.argv[1:] = ["--input_folder=./saved", "--output_folder=./universal", "--inject_missing_state"]
        sys.argv += ["--num_extract_workers=1", "--num_merge_workers=1"]
        ds_to_universal.main(ds_to_universal.parse_arguments())
    dist.barrier()


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


def build(amsgrad, **config):
    model = nn.Linear(8, 8)
    return start(model, torch.optim.AdamW(model.parameters(), amsgrad=amsgrad), {"stage": 3}, **config)


def run(triggered):
    step(engine := build(triggered), torch.ones(1, 8))
    convert(engine)
    resumed = build(triggered, checkpoint={"load_universal": True})
    resumed.load_checkpoint(".", "universal")
    step(resumed, torch.ones(1, 8))


def main(triggered):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run(triggered)


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    main(triggered=False)
    print("without amsgrad: it runs", flush=True)
    try:
        main(triggered=True)
    except KeyError as error:
        if "'max_exp_avg_sq'" not in traceback.format_exc():
            raise
        print("with amsgrad: KeyError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("with amsgrad: it runs")
