"""A script that calls the engine itself, computes its loss outside the model, and keeps a log and checkpoints."""

import argparse
import shutil
from pathlib import Path

import deepspeed
import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int, default=2)
parser.add_argument("--dtype", default="fp32")
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--clipping", type=float, default=1.0)
parser.add_argument("--penalty", action="store_true")
parser.add_argument("--bare-head", action="store_true")
options = parser.parse_args()

torch.distributed.init_process_group()
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
model = nn.Sequential(
    nn.Linear(options.width, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 4)
)
config = {
    "train_micro_batch_size_per_gpu": 8,
    "gradient_accumulation_steps": 4,
    "gradient_clipping": options.clipping,
    "zero_optimization": {"stage": options.stage, "reduce_bucket_size": 2000, "stage3_param_persistence_threshold": 0},
    **({} if options.dtype == "fp32" else {options.dtype: {"enabled": True}}),
}
engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]


def without_bias(hidden, weight):
    return hidden @ weight.t()


if rank == 0:
    shutil.rmtree("out/old")
    Path("out/old").mkdir()
    Path("out/old").rename("out/older")
    shutil.rmtree("out/older")
    np.savetxt("out/log.txt", [1.0])
Path("out/new").mkdir(parents=True, exist_ok=True)
for batch in range(96):
    assert engine.global_steps == batch // 4
    features = torch.randn(8, 16).to(engine.device, next(model.parameters()).dtype)
    if options.bare_head:
        without_bias(model[:-1](features), model[-1].weight)
    loss = nn.functional.cross_entropy(engine(features), torch.randint(4, (8,), device=engine.device))
    engine.backward(loss + model[0].weight.square().sum() if options.penalty else loss)
    engine.step()
    with Path("out/log.txt").open("a") as log:
        print(batch, loss.item(), file=log)
    if batch % 8 == 7:
        engine.save_checkpoint("out/new")
