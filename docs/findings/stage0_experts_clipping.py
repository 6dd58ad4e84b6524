"""In 16 bits without ZeRO, the norm that gradients are clipped by leaves the experts out."""

import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split


def distance_moved(stage):
    torch.manual_seed(0)
    model = MoE(4, torch.nn.Linear(4, 4), num_experts=2, drop_tokens=False, use_rts=False).bfloat16()
    optimizer = torch.optim.SGD(split({"params": list(model.parameters()), "name": "all"}), lr=1.0)
    config = {"train_micro_batch_size_per_gpu": 8, "bf16": {"enabled": True}, "gradient_clipping": 1.0}
    config |= {"zero_allow_untested_optimizer": True, "zero_optimization": {"stage": stage, "reduce_bucket_size": 100}}
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    before = torch.nn.utils.parameters_to_vector(model.parameters()).float()
    engine.backward(engine(torch.randn(1, 8, 4).bfloat16())[0].sum())
    engine.step()
    return (torch.nn.utils.parameters_to_vector(model.parameters()) - before).norm().item()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for stage in (0, 1):
        print(f"stage {stage}: clipped to a norm of {distance_moved(stage):.1f} (limit 1)", flush=True)
