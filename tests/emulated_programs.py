"""Entries that use the emulated device as a script for GPUs would. Each runs in a fresh process."""

import functools
import os
from pathlib import Path

import torch
import torch.distributed as dist

from dsparity.devices import emulated
from dsparity.devices.watching import Watch
from dsparity.processes import group as groups
from dsparity.schemas.provenance import Placement

DEVICE = "emulated"


def run(payload):
    """What the program returns, and the races that the check finds in it."""
    emulated.install()
    group = groups.join(Placement(device=DEVICE, backend=DEVICE, ranks=int(os.environ["WORLD_SIZE"])))
    watch = Watch(group.device, Path(__file__).parent)
    with watch.following(1):
        value = globals()[payload["name"]](torch.get_device_module(DEVICE), *payload["arguments"])
    group.barrier()
    return {"value": value, "races": [fault.model_dump(mode="json") for fault in watch.faults]}


def side_stream(gpu, waits):
    ones, side = torch.zeros(4, device=DEVICE), gpu.Stream()
    gpu.synchronize()
    gpu._sleep(1)
    ones.add_(1)
    if waits:
        side.wait_stream(gpu.current_stream())
    with gpu.stream(side):
        twos = ones * 2
    gpu.synchronize()
    return twos.tolist()


def freed_in_use(gpu, records):
    ones, side = torch.ones(4, device=DEVICE), gpu.Stream()
    side.wait_stream(gpu.current_stream())
    with gpu.stream(side):
        gpu._sleep(1)
        twos = ones * 2
    if records:
        ones.record_stream(side)
    del ones
    torch.full((4,), 7.0, device=DEVICE)
    gpu.synchronize()
    return twos.tolist()


def offload(gpu, pinned, waits):
    host, ones = torch.zeros(4, pin_memory=pinned), torch.ones(4, device=DEVICE)
    gpu._sleep(1)
    host.copy_(ones, non_blocking=True)
    if waits:
        gpu.current_stream().synchronize()
    return (host + 0).tolist()


def round_trip(gpu):
    ones = torch.ones(4, device=DEVICE)
    gpu._sleep(1)
    return ones.to("cpu", non_blocking=True).to(DEVICE).tolist()


def reduction(gpu, waits):
    ones = torch.ones(4, device=DEVICE)
    work = dist.all_reduce(ones, async_op=True)
    if waits:
        work.wait()
    return (ones * 1).tolist()


def backward_streams(gpu):
    """By which stream its forward ran on, whether each part of backward ran on the same."""
    weight, side, seen = torch.ones(4, device=DEVICE, requires_grad=True), gpu.Stream(), {}
    first = weight * 2
    side.wait_stream(gpu.current_stream())
    with gpu.stream(side):
        second = first * 3
    gpu.current_stream().wait_stream(side)
    for name, made, stream in (("usual", first, gpu.current_stream()), ("side", second, side)):
        made.grad_fn.register_prehook(lambda _, n=name, s=stream: seen.update({n: gpu.current_stream() == s}))
    second.sum().backward()
    return seen | {"gradient": weight.grad.tolist()}


def polling(gpu):
    torch.ones(4, device=DEVICE)
    event = gpu.current_stream().record_event()
    at_once = event.query()
    while not event.query():
        pass
    return at_once


def refusals(_gpu):
    on_device, either = torch.ones(4, 4, device=DEVICE), functools.partial(dist.all_reduce, op=dist.ReduceOp.BOR)
    freed = on_device.clone()
    freed.untyped_storage().resize_(0)
    attempts = {
        "mixed": lambda: on_device + torch.ones(4),
        "scalar": lambda: on_device + torch.ones(()),
        "freed": lambda: freed + 1,
        "host": lambda: dist.all_reduce(torch.ones(4)),
        "strided": lambda: dist.all_reduce(on_device.t()),
        "sparse": lambda: dist.all_reduce(torch.ones(4).to_sparse().to(DEVICE)),
        "int16": lambda: dist.all_reduce(on_device.short()),
        "bitwise": lambda: either(on_device.int()),
    }
    said = {}
    for name, attempt in attempts.items():
        try:
            attempt()
        except (RuntimeError, TypeError, ValueError) as error:
            said[name] = str(error)
    return said
