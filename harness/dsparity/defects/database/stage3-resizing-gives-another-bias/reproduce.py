"""Under stage 3, `resize_token_embeddings` gives BERT's new tokens another bias than it does without it."""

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

SIZES = {"vocab_size": 4, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def resized_bias():
    model = transformers.AutoModelForMaskedLM.from_config(transformers.BertConfig(**SIZES))
    with deepspeed.zero.GatheredParameters([bias := model.get_output_embeddings().bias], modifier_rank=0):
        bias.data.copy_(torch.arange(4.0))
    model.resize_token_embeddings(6)
    with deepspeed.zero.GatheredParameters([bias := model.get_output_embeddings().bias]):
        return bias.tolist()


def is_present():
    plain = resized_bias()
    _kept = HfDeepSpeedConfig({"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}})
    partitioned = resized_bias()
    print(f"the bias is {partitioned} under stage 3, and {plain} without it")
    return partitioned != plain


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
