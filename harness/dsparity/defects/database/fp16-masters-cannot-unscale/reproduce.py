"""With fp16 autocast and fp16 master weights, the first step raises. It builds DeepSpeedCPUAdam."""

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
from torch import nn


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def run(triggered):
    precision = {"fp16": {"enabled": True, "initial_scale_power": 8, "fp16_master_weights_and_grads": True}}
    precision["torch_autocast"] = {"enabled": triggered, "dtype": "float16"}
    zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
    engine = configured(nn.Linear(8, 8), {"type": "AdamW", "params": {"lr": 1e-3}}, zero, **precision)
    engine.backward(engine(torch.randn(4, 8, dtype=torch.half)).float().square().mean() / 1e3)
    engine.step()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # a CPU may lack the instructions
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered=False)
    print("without autocast: it runs", flush=True)
    try:
        run(triggered=True)
    except ValueError as error:
        if "Attempting to unscale FP16 gradients" not in traceback.format_exc():
            raise
        print("with autocast: ValueError:", re.split(r"[.] |\n", str(error))[0][:120])
        sys.exit(1)
    print("with autocast: it runs")
