"""UlyssesSPViTAttention passes no gradient back to the patches, and so none to the layers before it."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.sequence import UlyssesSPViTAttention
from torch import nn


class Attention(nn.MultiheadAttention):
    def forward(self, tokens):
        return super().forward(tokens, tokens, tokens)[0]


def is_present():
    torch.manual_seed(0)
    attention = Attention(8, 2, batch_first=True)
    wrapped = UlyssesSPViTAttention(attention, dist.group.WORLD, has_cls_token=True)
    tokens = torch.randn(1, 4, 8, requires_grad=True)  # a CLS token and three patches
    print("forward exact:", torch.equal(attention(tokens), wrapped(tokens)))
    for name, module in (("plain", attention), ("wrapped", wrapped)):
        (gradient,) = torch.autograd.grad(module(tokens).sum(), tokens)
        print(f"{name}: gradient norm by token", *(f"{norm:.2f}" for norm in gradient[0].norm(dim=1)))
    return not gradient[0, 1:].any()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
