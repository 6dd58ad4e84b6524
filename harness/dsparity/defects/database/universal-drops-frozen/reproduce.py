"""A universal checkpoint does not hold the frozen weights."""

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


def build(value, **config):
    model = nn.Linear(8, 8)
    nn.init.constant_(model.weight, value).requires_grad_(False)
    return start(model, torch.optim.AdamW([model.bias]), {"stage": 2}, **config)


def is_present():
    step(engine := build(1), torch.ones(1, 8))
    convert(engine)
    for tag in ("saved", "universal"):
        resumed = build(0, checkpoint={"load_universal": tag == "universal"})
        resumed.load_checkpoint(".", tag)
        print(f"a frozen weight of 1, from the {tag} checkpoint: {resumed.module.weight.mean():g}")
    return resumed.module.weight.mean().item() != 1


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
