"""The script that `torchrun` starts for the trials."""

import contextlib
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from dsparity.parity.dtypes import TORCH
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.parity.replay import to_device
from dsparity.processes import group
from dsparity.processes.placement import rank_environment
from dsparity.rank import main as rank
from dsparity.rank.launch import Launch
from dsparity.schemas.training import Training
from dsparity.training.features.registry import deepspeed_config
from dsparity.training.models import registry as models
from dsparity.versions import loading

_WARM_UP, _STEPS = 5, 30


def job(launch: Launch) -> Any:
    """Just what a forked rank does."""
    return rank.main(launch.model_dump(mode="json"))


def loop(launch: Launch) -> float:
    """The median step of a training script with no meter and no barrier, on its slowest rank."""
    training, device = launch.workload, group.local_device(launch.placement)
    assert isinstance(training, Training)
    if device.type == "cpu":  # as the harness's ranks do: see `processes.group.join`
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    loading.load(launch.tree, launch.placement.device, lambda _: contextlib.nullcontext())
    import deepspeed

    deepspeed.init_distributed(launch.placement.backend, auto_mpi_discovery=False)
    model = models.seeded(training.model, launch.seed)
    parameters: list[torch.Tensor] = list(model.parameters())
    engine = deepspeed.initialize(
        model=model,
        model_parameters=parameters,
        optimizer=algorithm_of(training.optimizer).build(parameters) if training.optimizer.source == "torch" else None,
        config=deepspeed_config(training, launch.placement.ranks),
    )[0]
    data = [
        [
            to_device(batch, device, TORCH[training.precision.weights])
            for batch in models.micro_batches(training, launch.seed, step, dist.get_rank())
        ]
        for step in range(_WARM_UP + _STEPS)
    ]
    times = []
    for micro_batches in data:
        start = time.perf_counter()
        for batch in micro_batches:
            engine.backward(engine(**batch)[0])
            engine.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    slowest = torch.tensor(times[_WARM_UP:], device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return statistics.median(slowest.tolist())


def main(function: str) -> None:
    launch, number = Launch.model_validate_json(Path("launch.json").read_bytes()), int(os.environ["RANK"])
    env = rank_environment(launch.placement, number, torch.cuda.device_count())
    os.environ.update({name: value for name, value in env.items() if not name.startswith("MASTER_")})
    answer = {"job": job, "loop": loop}[function](launch)
    if number == 0:
        Path("answer.json").write_text(json.dumps(answer))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
