"""No gradient reaches the projection or the vision encoder through any fusion adapter."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.sequence import InternVLFusionAdapter, LlavaFusionAdapter, Qwen2VLFusionAdapter
from torch import nn

IMAGE, START, END = 7, 8, 9
ADAPTERS = [
    (LlavaFusionAdapter, {"image_token_id": IMAGE}, [1, IMAGE, 1]),
    (InternVLFusionAdapter, {"image_token_id": IMAGE}, [1, IMAGE, IMAGE, 1]),
    (Qwen2VLFusionAdapter, {"vision_start_token_id": START, "vision_end_token_id": END}, [START, IMAGE, IMAGE, END]),
]


def is_cut(adapter, options, ids):
    projection = nn.Linear(4, 4)
    visual, text = (torch.randn(1, length, 4, requires_grad=True) for length in (2, len(ids)))
    fused = adapter(projection, dist.group.WORLD, **options)(visual, text, torch.tensor([ids]))
    fused.sum().backward()
    exact, cut = torch.equal(fused[:, 1:3], projection(visual)), projection.weight.grad is None or visual.grad is None
    print(f"{adapter.__name__}: forward exact {exact}, gradients {'missing' if cut else 'there'}")
    return cut


def is_present():
    return sum(is_cut(*case) for case in ADAPTERS) > 0


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
