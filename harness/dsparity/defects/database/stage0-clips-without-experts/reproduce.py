"""In 16 bits without ZeRO, the norm that gradients are clipped by leaves the experts out."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def distance_moved(stage):
    torch.manual_seed(0)
    model = MoE(4, nn.Linear(4, 4), num_experts=2, drop_tokens=False, use_rts=False).bfloat16()
    groups = split_params_into_different_moe_groups_for_optimizer({"params": list(model.parameters()), "name": "all"})
    engine = start(
        model, torch.optim.SGD(groups, lr=1), {"stage": stage}, bf16={"enabled": True}, gradient_clipping=1.0
    )
    before = nn.utils.parameters_to_vector(model.parameters()).float()
    engine.backward(engine(torch.randn(1, 8, 4).bfloat16())[0].sum())
    engine.step()
    return (nn.utils.parameters_to_vector(model.parameters()) - before).norm().item()


def is_present():
    for stage in (1, 0):
        print(f"stage {stage}: clipped to a norm of {(norm := distance_moved(stage)):.1f} (limit 1)")
    return norm > 1.1


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
