"""After auto_wrap_model_for_sp, a transformers ViTModel cannot be called."""

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.sequence import auto_wrap_model_for_sp
from transformers import ViTConfig, ViTModel

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

model = ViTModel(ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=4))
pixels = torch.randn(1, 3, 8, 8)
print("plain: output of shape", tuple(model(pixels).last_hidden_state.shape))
auto_wrap_model_for_sp(model, dist.group.WORLD)
try:
    print("wrapped: output of shape", tuple(model(pixels).last_hidden_state.shape))
except TypeError as error:
    print("wrapped: TypeError:", error)
