"""The main program of a finding's script: DeepSpeed beside plain PyTorch, with a comparison of its own.

`scripts.py` copies it, with the model and the hooks that a rank runs, and calls `main` with a plan.
"""

import contextlib
import functools
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor

from dsparity.parity.expectations import Batch
from dsparity.parity.replay import to_device
from dsparity.processes.group import Group
from dsparity.schemas.mesh import Mesh
from dsparity.training.features.hooks import RankState
from dsparity.training.loops.stepping import compose_step, engine_arguments, fed, start
from dsparity.training.models.seeding import generator, seeded


def main(plan: Any) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for launch in plan.launches:
            torch.multiprocessing.start_processes(train, (plan, launch), nprocs=launch.ranks, start_method="fork")
    print("DeepSpeed trains as plain PyTorch does")


def train(number: int, plan: Any, launch: Any) -> None:
    training, segment, mesh = launch.training, launch.segment, Mesh(launch.mesh)

    def make_model(seed: int | None) -> Any:
        return plan.model(training.model) if seed is None else seeded(plan.model(training.model), seed)

    def own_batches(step: int, replica: int) -> list[Batch]:
        made = [plan.batch(training.model, generator(0, step, replica, one)) for one in range(training.accumulation)]
        if plan.mark:
            plan.mark(training.model, made, step, replica)
        return made

    rank = RankState(
        training=training,
        config=launch.config,
        segment=segment,
        group=join(number, launch),
        mesh=mesh,
        folder=Path.cwd(),
        seed=0,
        make_model=make_model,
        batches=own_batches,
        make_optimizer=functools.partial(getattr(torch.optim, plan.optimizer), **plan.arguments),
        moments=plan.moments,
    )
    plain, hooks = Plain(plan, rank), [kind(rank) for kind in launch.hooks]
    arguments = engine_arguments(rank, hooks, functools.partial(groups_of, plan))
    start(rank, hooks, deepspeed.initialize(**arguments)[0])
    take_step, dtype = compose_step(rank.engine, hooks), getattr(torch, plan.dtype)
    for name, weight in masters_of(rank).items():
        require_near(plan, f"before it steps, {name}", weight, plain.model.get_parameter(name))
    for step in range(max(segment.first, 1), launch.last + 1):
        plain.model.load_state_dict(before := masters_of(rank), strict=False)
        wanted = plain.step(step)[mesh.replica(number)]
        own = plain.batches(step, mesh.replica(number))
        results = take_step([fed(hooks, to_device(one, rank.group.device, dtype)) for one in own])
        for (loss, _), exact in zip(results, wanted, strict=False):
            require_near(plan, f"step {step}: the loss", loss, exact)
        for name, weight in masters_of(rank).items() if plan.compares_updates else ():
            update = plain.model.get_parameter(name) - before[name]
            require_near(plan, f"step {step}: the update of {name}", weight - before[name], update)
    finish(rank, hooks, plain)


def join(number: int, launch: Any) -> Group:
    accelerator = deepspeed.get_accelerator()
    accelerator.is_fp16_supported = lambda: True
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    torch.set_num_threads(1)
    torch._dynamo.config.disable = True
    on_cpu = accelerator.device_name() == "cpu"
    local = number if on_cpu else number % accelerator.device_count()
    os.environ.update(RANK=str(number), LOCAL_RANK=str(local), WORLD_SIZE=str(launch.ranks), NCCL_HOSTID=str(number))
    accelerator.set_device(local)
    store = dist.FileStore(f"store{launch.segment.first}", launch.ranks)
    backend = "gloo" if on_cpu else accelerator.communication_backend_name()
    dist.init_process_group(backend, store=store, rank=number, world_size=launch.ranks)
    device = torch.device("cpu" if on_cpu else accelerator.device_name(local))
    return Group(rank=number, size=launch.ranks, device=device, side=dist.new_group(backend="gloo"))


def groups_of(plan: Any, named: Mapping[str, Tensor]) -> list[dict[str, Any]]:
    trained = {name: weight for name, weight in named.items() if weight.requires_grad}
    own = [{"params": [trained.pop(one) for one in names if one in trained], **more} for names, more in plan.groups]
    return [{"params": list(trained.values())}, *own]


class Plain:
    """One process takes every replica's batches, in float64."""

    def __init__(self, plan: Any, rank: RankState) -> None:
        self.plan, self.rank, self.model = plan, rank, rank.make_model(0).double()
        for module in self.model.modules():
            if hasattr(module, "config"):  # transformers multiplies a mixture's experts together only in fewer bits
                module.config._experts_implementation = "eager"
        self.optimizer = rank.make_optimizer(groups_of(plan, dict(self.model.named_parameters())))
        self.expectations = [kind(rank.training) for kind in plan.expectations]
        if rank.segment.first:
            for part, state in zip((self.model, self.optimizer), torch.load("plain.pt"), strict=True):
                part.load_state_dict(state)

    def batches(self, step: int, replica: int) -> list[Batch]:
        make = self.rank.batches
        for one in self.expectations:
            make = functools.partial(one.micro_batches, make)
        return make(step, replica)

    def step(self, step: int) -> list[list[Tensor]]:
        """Gives the losses, by replica and micro-batch."""
        batches = [self.batches(step, one) for one in range(self.rank.group.size // self.rank.mesh.replica_ranks)]
        weights = next(filter(None, (one.loss_weights(batches) for one in self.expectations)), None)
        self.optimizer.zero_grad()
        losses: list[list[Tensor]] = [[] for _ in batches]
        for replica, own in enumerate(batches):
            for place, batch in enumerate(own):
                losses[replica].append(loss := self.model(**to_device(batch, torch.device("cpu"), torch.double))[0])
                (loss * (weights[replica][place] if weights else 1) / len(batches) / len(own)).backward()
        trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        # DeepSpeed steps an unused weight with a gradient of zero.
        gradients = {
            name: one.detach() * 0 if one.grad is None else one.grad.to_dense() for name, one in trained.items()
        }
        for one in self.expectations:
            gradients = one.edited_gradients(gradients)
        for name, weight in trained.items():
            weight.grad = gradients[name]
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), self.rank.training.clipping or math.inf)
        if norm.isfinite() and not any(one.overflows_in(step) for one in self.expectations):
            for group, rates in zip(self.optimizer.param_groups, self.plan.rates, strict=False):
                group["done"] = group.get("done", -1) + 1
                group.update(rates[group["done"]])
            self.optimizer.step()
        return losses


def working_weights(rank: RankState) -> dict[str, Tensor]:
    """Those that this rank has all of."""
    found = {}
    for name, weight in rank.parameters.items():
        with deepspeed.zero.GatheredParameters([weight]):
            if name not in rank.pieces or (rank.pieces[name].name == name and rank.pieces[name].places is None):
                found[name] = weight.detach().cpu().double()
    return found


def masters_of(rank: RankState) -> dict[str, Tensor]:
    found = working_weights(rank)
    for name, working in found.items() if rank.training.precision.weights != "fp32" else ():
        if rank.parameters[name].requires_grad and name not in rank.left_out and working.numel():
            master = deepspeed.utils.safe_get_full_fp32_param(rank.parameters[name])
            found[name] = working if master is None else master.cpu().double()
    return found


def finish(rank: RankState, hooks: list[Any], plain: Plain) -> None:
    """Saves and exports, where the training does."""

    def fault(_symptom: str, words: str, **place: Any) -> None:
        raise AssertionError(f"{place['quantity']} is off by this: {place.get('tensor', 'it')} {words}")

    trained = SimpleNamespace(masters=masters_of(rank), weights=working_weights(rank))
    plain.model.load_state_dict(trained.masters, strict=False)
    if rank.group.rank == 0:
        torch.save((plain.model.state_dict(), plain.optimizer.state_dict()), "plain.pt")
    for one in hooks:
        one.end_judged_run(trained, SimpleNamespace(fault=fault))
    dist.barrier()


def require_near(plan: Any, what: str, found: Tensor, wanted: Tensor) -> None:
    found, wanted = found.detach().cpu().double(), wanted.detach().double()
    error = (found - wanted).norm() / wanted.norm().clamp(min=1e-9)
    if not (error <= plan.tolerance or (found.numel() == 1 and found.isnan() and wanted.isnan())):
        raise AssertionError(f"{what} is off by {error:.2g} of plain PyTorch's, on rank {dist.get_rank()}")
