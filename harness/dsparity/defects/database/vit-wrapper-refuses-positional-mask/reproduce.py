"""After auto_wrap_model_for_sp, a transformers ViTModel cannot be called."""

import os
import re
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.sequence import auto_wrap_model_for_sp
from transformers import ViTConfig, ViTModel


def run(triggered):
    model = ViTModel(ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=4))
    if triggered:
        auto_wrap_model_for_sp(model, dist.group.WORLD)
    model(torch.randn(1, 3, 8, 8))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("plain: it runs", flush=True)
    try:
        run(triggered=True)
    except TypeError as error:
        if "takes 2 positional arguments but 3 were given" not in traceback.format_exc():
            raise
        print("wrapped: TypeError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("wrapped: it runs")
