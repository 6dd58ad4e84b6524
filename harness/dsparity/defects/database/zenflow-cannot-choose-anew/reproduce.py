"""At stage 3, ZenFlow raises when it chooses its columns a second time. It builds DeepSpeedCPUAdam."""

import os
import sys
import tempfile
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


def build(interval):
    torch.manual_seed(0)
    zero = {"stage": 3, "offload_optimizer": {"device": "cpu"}, "stage3_param_persistence_threshold": 0}
    zero["zenflow"] = {"topk_ratio": 0.25, "select_strategy": "step", "select_interval": interval, "update_interval": 2}
    model = nn.Sequential(nn.Linear(16, 12), nn.Linear(12, 8))
    return configured(model, {"type": "AdamW", "params": {"lr": 0.1}}, zero)


def train(engine, steps):
    for step in range(steps):
        inputs = torch.ones(1, 16)
        inputs[:, :8] = 9 if step < 2 else 0.1  # the important columns move from one rank's half to the other's
        engine.backward(engine(inputs.requires_grad_()).square().sum())
        engine.step()


def run(triggered):
    train(build(2 if triggered else 99), 4)


def main(rank, folder, triggered):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    run(triggered)
    dist.barrier()


def launch(triggered):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, triggered), nprocs=2, start_method="fork")


if __name__ == "__main__":
    launch(triggered=False)
    print("choosing once: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "must match the size of tensor b" not in str(error):
            raise
        print("choosing anew: RuntimeError: ... must match the size of tensor b ...")
        sys.exit(1)
    print("choosing anew: it runs")
