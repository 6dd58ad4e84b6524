"""The converter to universal checkpoints raises on an MoE layer whose experts the ranks divide."""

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
from deepspeed.checkpoint import ds_to_universal
from deepspeed.moe.layer import MoE
from torch import nn


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def convert(engine):
    """Leaves a checkpoint under the tag `saved`, and its universal form under `universal`."""
    engine.save_checkpoint(".", "saved")
    if dist.get_rank() == 0:
        sys.argv[1:] = ["--input_folder=./saved", "--output_folder=./universal", "--inject_missing_state"]
        sys.argv += ["--num_extract_workers=1", "--num_merge_workers=1"]
        ds_to_universal.main(ds_to_universal.parse_arguments())
    dist.barrier()


ADAM = {"type": "AdamW", "params": {"torch_adam": True}}


def run(triggered):
    model = nn.Sequential(
        MoE(8, nn.Linear(8, 8, bias=False), num_experts=4, ep_size=2) if triggered else nn.Linear(8, 8)
    )
    engine = configured(model, ADAM, {"stage": 2})
    engine.backward(engine(torch.randn(8, 8))[0].sum())
    engine.step()
    convert(engine)


def main(rank, folder, triggered):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    os.chdir(folder)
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
    print("a dense layer: it runs", flush=True)
    try:
        launch(triggered=True)
    except torch.multiprocessing.ProcessRaisedException as error:
        if "is invalid for input of size" not in str(error):
            raise
        print("the MoE layer:", str(error).strip().splitlines()[-1][:120])
        sys.exit(1)
    print("the MoE layer: it runs")
