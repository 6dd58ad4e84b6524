"""Faults that cost memory, traffic or time, or that stop the run."""

import os
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from .hooks import TENSOR, after, change_loss, in_backward
from .numbers import all_scaled


def extra_collective(engine: Any, elements: int = 1) -> None:
    after(engine, "step", lambda: torch.distributed.all_reduce(torch.zeros(elements, device=engine.device)))


def leak(engine: Any) -> None:
    kept: list[Tensor] = []
    after(engine, "step", lambda: kept.append(engine.module.get_parameter(TENSOR).clone()))


def spare_copy(engine: Any) -> None:
    engine.spare = [weight.detach().clone() for weight in engine.module.parameters()]


def hoard(engine: Any, elements: int) -> None:
    engine.hoard = torch.zeros(elements)


def slowdown(engine: Any, seconds: float = 0.05) -> None:
    after(engine, "step", lambda: time.sleep(seconds))


def slower_by(engine: Any, share: float) -> None:
    """Each step spins for a share of what it took. The loop runs in C, so the count of Python calls hides it."""
    forward, step, began = engine.forward, engine.step, [0.0]

    def clocked(*arguments: Any, **options: Any) -> Any:
        began[0] = time.perf_counter()
        return forward(*arguments, **options)

    def slow() -> None:
        step()
        now = time.perf_counter()
        any(map((now + share * (now - began[0])).__lt__, iter(time.perf_counter, -1.0)))

    engine.forward, engine.step = clocked, slow


def busier(engine: Any, rounds: int, operators: int = 0) -> None:
    """More work in each backward pass: a loop that calls nothing, and small operators."""

    def needless_work(_gradient: object) -> None:
        for _ in range(rounds):
            pass
        for _ in range(operators):
            torch.ones(4)

    next(engine.module.parameters()).register_hook(needless_work)


def kills_the_warm_parent(engine: Any, marker: str) -> None:
    """Once, as the kernel might for want of memory."""
    if engine.global_rank == 0 and not Path(marker).exists():
        Path(marker).touch()
        psutil.Process().parents()[1].kill()


def nan(engine: Any) -> None:
    change_loss(engine, lambda loss: loss * (torch.nan if engine.global_steps == 2 else 1))


def crash(engine: Any) -> None:
    after(engine, "step", lambda: 1 / (1 - engine.global_rank))


def names_cuda(engine: Any) -> None:
    torch.zeros(1, device="cuda")


def raises(engine: Any, text: str, rank: int | None = None, step: int = 0) -> None:
    def action() -> None:
        if engine.global_steps == step:
            raise RuntimeError(text)

    in_backward(engine, action, rank)


def raises_once(engine: Any, marker: str) -> None:
    """In one launch of all, as a race might."""
    if engine.global_rank == 0 and not Path(marker).exists():
        Path(marker).touch()
        raises(engine, "planted", step=1)


def graph_break(engine: Any) -> None:
    in_backward(engine, torch.compile(lambda: torch._dynamo.graph_break(), backend="eager", fullgraph=True))


def signalled(engine: Any, number: int) -> None:
    in_backward(engine, lambda: os.kill(os.getpid(), number), rank=1)


def out_of_memory(engine: Any) -> None:
    in_backward(engine, lambda: torch.empty(2**60))


def wrong_then_out_of_memory(engine: Any) -> None:
    all_scaled(engine, 0.01)
    in_backward(engine, lambda: torch.empty(2**60 * (engine.global_steps == 3)))


def bare_assertion(engine: Any) -> None:
    def action() -> None:
        assert engine.global_steps < 0

    in_backward(engine, action, rank=0)


def waits_for_the_last(engine: Any) -> None:
    """No fault on NCCL."""

    def action() -> None:
        large, small = (torch.distributed.all_reduce(torch.ones(size), async_op=True) for size in (2**22, 1))
        small.wait()
        assert large.is_completed()

    in_backward(engine, action)


def deadlock(engine: Any, is_async: bool) -> None:
    from deepspeed.utils import instrument_w_nvtx

    def action() -> None:
        if handle := torch.distributed.barrier(unmet, async_op=is_async):
            instrument_w_nvtx(handle.wait)()  # as stage 3 does

    unmet = torch.distributed.new_group()
    in_backward(engine, action, rank=1)


def hang(engine: Any) -> None:
    in_backward(engine, lambda: time.sleep(3600), rank=1)
