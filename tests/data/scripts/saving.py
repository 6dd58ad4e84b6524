"""A script that replaces what is in a folder, through Python, native code and other programs."""

import bz2
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import deepspeed
import safetensors.numpy
import torch

out = Path(sys.argv[1].removeprefix("--out=") if sys.argv[1:] else Path("where").read_text())
model = torch.nn.Linear(8, 4)
config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 2}}
engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
engine.save_checkpoint(out / "checkpoints")

if engine.global_rank == 0:
    safetensors.numpy.save_file({"bias": model.bias.detach().numpy().copy()}, out / "tensors")
    torch.serialization.save([1], out / "pickled")
    subprocess.run(["cp", __file__, out / "copied"], check=True)
    subprocess.run(["rm", out / "removed"], check=True)
    os.truncate(out / "truncated", 0)
    with bz2.open(out / "packed", "wt") as packed:
        packed.write("new")
    with contextlib.closing(sqlite3.connect(out / "runs.db")) as runs:
        runs.execute("create table runs (loss)")
    (out / "large").replace(out / "large.old")
    shutil.move(out / "folder", out / "moved")
    if "--renames" in sys.argv:
        (out / "last").rename(out / "previous")
        Path(tempfile.mkstemp()[1]).replace(out / "atomic")
torch.distributed.barrier()
assert torch.load(out / "pickled") == [1]
assert (out / "large.old").stat().st_size == 20_000_000
assert [one.name for one in (out / "moved").iterdir()] == ["inner"]
assert not (out / "removed").exists()

for _ in range(8):
    engine.backward(engine(torch.randn(4, 8)).square().mean())
    engine.step()
