"""At stage 0, `engine.backward` raises if its loss went through another engine, as a GAN's does."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from torch import nn


def start(model, stage):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_allow_untested_optimizer": True}
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 1000}
    return deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]


def is_present():
    generator, critic = start(nn.Linear(2, 2), 0), start(nn.Linear(2, 1), 0)
    try:
        generator.backward(critic(generator(torch.ones(2))).sum())
    except RuntimeError as error:
        if "Direct calls to tensor.backward()" not in str(error):
            raise
        print(f"the generator's `backward` raises: {str(error).partition('. ')[0]}")
        return True
    print("the generator's `backward` goes through the critic")
    return False


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
