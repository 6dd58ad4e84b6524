"""After a universal load at stage 2, `safe_get_full_fp32_param` gives a moment in place of the weight."""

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
from deepspeed.utils import safe_get_full_fp32_param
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


def build(**config):
    model = nn.Linear(8, 8)
    return start(model, torch.optim.AdamW(model.parameters()), {"stage": 2}, **config)


def is_present():
    step(engine := build(), torch.ones(1, 8))
    convert(engine)
    (resumed := build(checkpoint={"load_universal": True})).load_checkpoint(".", "universal")
    step(resumed, torch.ones(1, 8))
    is_right = torch.equal(safe_get_full_fp32_param(resumed.module.weight), resumed.module.weight)
    print(f"after the load, the accessor gives {'the weight' if is_right else 'something else'}")
    return not is_right


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(is_present())
