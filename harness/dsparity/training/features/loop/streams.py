"""Loops and models that use streams of their own, with the waits that torch's docs ask of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import Batch
from dsparity.schemas.trait import loop_option, setting
from dsparity.schemas.verdict import Claim
from dsparity.training.features.hooks import Backward, Hooks, Result, Step
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from torch import Tensor, nn

_ON_A_GPU: dict[str, Any] = {"excluded": "it needs streams", "gpu_branches": True}


class _OwnStream(Hooks):
    def start(self) -> None:
        import torch

        self._device = torch.get_device_module(self.rank.group.device)
        self._stream = self._device.Stream()
        self._seen: set[int] | None = None

    def begin_judged_run(self) -> None:
        self._seen = set()

    def evidence(self) -> Iterator[Claim]:
        holds = self._stream.stream_id in (self._seen or ())
        yield Claim.of("backward runs on the loop's own stream", holds, "only others")

    def _follow(self, made: Tensor) -> None:
        if (seen := self._seen) is not None and made.requires_grad:
            made.register_hook(lambda _: seen.add(self._device.current_stream().stream_id))

    def _aside(self, work: Callable[[], Any]) -> Any:
        usual = self._device.current_stream()
        self._stream.wait_stream(usual)
        with self._device.stream(self._stream):
            result = work()
        usual.wait_stream(self._stream)
        return result


class SideStream(_OwnStream):
    def backward(self, inner: Backward) -> Backward:
        def followed(loss: Tensor, last: bool) -> None:
            self._follow(loss)
            inner(loss, last)

        return followed

    def step(self, inner: Step) -> Step:
        def aside(micro_batches: list[Batch]) -> list[Result]:
            return self._aside(lambda: inner(micro_batches))

        return aside


class SeveralStreams(_OwnStream):
    """Autograd runs each part of backward on the stream of its forward, so gradients arrive on both."""

    def start(self) -> None:
        super().start()
        model = self.rank.model
        run, moved = model.runner, set(model.blocks[1::2])

        def run_aside(block: nn.Module, hidden: Tensor) -> Tensor:
            if block not in moved:
                return run(block, hidden)
            hidden.record_stream(self._stream)
            output = self._aside(lambda: run(block, hidden))
            output.record_stream(self._device.current_stream())
            self._follow(output)
            return output

        model.runner = run_aside
        # No other gradient follows from a weight's, so nothing makes the usual stream wait for it during backward.
        for block in model.blocks[::2]:
            block.down.forward = functools.partial(self._with_weight_aside, block.down)

    def _with_weight_aside(self, layer: nn.Linear, inner: Tensor) -> Tensor:
        import torch.nn.functional as F

        layer.weight.record_stream(self._stream)
        weight = self._aside(layer.weight.clone)
        weight.record_stream(self._device.current_stream())
        return F.linear(inner, weight, layer.bias)


FEATURES = (
    # Moving a batch to the device makes the host wait, and so hides a race between one step and the next.
    Feature(
        related=(
            loop_option("prefetched", "prefetched batches", **_ON_A_GPU),
            setting(
                "free-running", "", {"timers.throughput.synchronized": False}, "timers that do not wait", **_ON_A_GPU
            ),
        )
    ),
    Feature(
        loop_option("side-stream", "the whole loop on a side stream", axis="stream", **_ON_A_GPU), hooks=SideStream
    ),
    Feature(
        loop_option(
            "several-streams", "some blocks and weights on a side stream", axis="stream", any_model=False, **_ON_A_GPU
        ),
        hooks=SeveralStreams,
    ),
)
