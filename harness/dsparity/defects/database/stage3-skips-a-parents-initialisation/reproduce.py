"""Under stage 3, a weight that `_init_weights` sets from its layer's parent keeps the values of a plain layer."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
import transformers
from transformers.integrations import HfDeepSpeedConfig

SIZES = {"vocab_size": 32, "d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 4}


def spread():
    model = transformers.AutoModel.from_config(transformers.T5Config(**SIZES))
    weight = model.encoder.block[0].layer[0].SelfAttention.q.weight
    with deepspeed.zero.GatheredParameters([weight]):
        return weight.std().item()


def is_present():
    torch.manual_seed(0)
    plain = spread()
    _kept = HfDeepSpeedConfig({"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}})
    partitioned = spread()
    print(f"T5's queries start with a deviation of {partitioned:.2f} under stage 3, and of {plain:.2f} without it")
    return partitioned > 2 * plain


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
