"""No gradient reaches the projection or the vision encoder through any fusion adapter."""

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.sequence import InternVLFusionAdapter, LlavaFusionAdapter, Qwen2VLFusionAdapter

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

IMAGE, START, END = 7, 8, 9
cases = [
    (LlavaFusionAdapter, {"image_token_id": IMAGE}, [1, IMAGE, 1]),
    (InternVLFusionAdapter, {"image_token_id": IMAGE}, [1, IMAGE, IMAGE, 1]),
    (Qwen2VLFusionAdapter, {"vision_start_token_id": START, "vision_end_token_id": END}, [START, IMAGE, IMAGE, END]),
]
for adapter, options, ids in cases:
    projection = torch.nn.Linear(4, 4)
    visual = torch.randn(1, 2, 4, requires_grad=True)
    text = torch.randn(1, len(ids), 4, requires_grad=True)
    fused = adapter(projection, dist.group.WORLD, **options)(visual, text, torch.tensor([ids]))
    fused.sum().backward()
    exact = torch.equal(fused[:, 1:3], projection(visual))
    print(f"{adapter.__name__}: forward exact {exact}, projection grad {projection.weight.grad}, visual {visual.grad}")
