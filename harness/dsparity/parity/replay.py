"""Plain PyTorch in one process, replaying one step of every replica from given weights."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dsparity.parity.choices import Made
from dsparity.parity.dtypes import TORCH
from dsparity.parity.expectations import Batch, Batches, Expectations
from dsparity.schemas.training import Precision

#: The key under which a batch may say what its loss counts for. The model does not get it.
WEIGHT = "loss weight"


@dataclass(frozen=True)
class Replayed:
    losses: list[list[Tensor]]
    outputs: list[list[Tensor]]
    gradients: dict[str, Tensor]
    #: The parameters that some loss depends on. The gradients of the others are zero.
    reached: frozenset[str]
    #: Those of them whose gradient is sparse.
    sparse: frozenset[str]
    #: Each replica's, after the step.
    buffers: list[dict[str, Tensor]]
    #: What it ranked, where the run ranked the same.
    scores: dict[str, Tensor]

    @property
    def is_finite(self) -> bool:
        return all(torch.isfinite(gradient).all() for gradient in self.gradients.values())


class StayInFloat64(TorchFunctionMode):
    """`transformers` computes norms and losses in fp32 whatever the model's dtype. This makes those casts float64."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widen(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        func = Tensor.double if func is Tensor.float else func
        return func(*map(widen, args), **{key: widen(value) for key, value in (kwargs or {}).items()})


class Replayer:
    """The reference when `precision` is None, and otherwise the yardstick for that recipe."""

    def __init__(
        self, model: nn.Module, device: torch.device, precision: Precision | None, features: Sequence[Expectations] = ()
    ) -> None:
        """`features` say where the yardstick rounds further."""
        self._device, self._precision = device, precision
        self._rounding = [feature for feature in features if feature.knows_rounding]
        self._dtype = TORCH[precision.weights] if precision else torch.float64
        self._reduced = TORCH[precision.communication or precision.compute] if precision else torch.float64
        built = _buffers_of(model.to(device))
        self._model = model.to(self._dtype)
        if precision is None or precision.autocast:
            use_eager_experts(model)
        for name, dtype in (item for feature in features for item in feature.other_dtypes.items()):
            parameter = self._model.get_parameter(name)
            parameter.data = parameter.data.to(TORCH[dtype])
        #: By replica, those that a step starts from. Unlike the weights, they are never taken from DeepSpeed.
        #: The yardstick's keep the dtypes that the model gave them.
        self.buffers = [built if precision else _buffers_of(self._model)]
        #: The run's, in the step that is replayed.
        self.choices = Made()

    def load(self, weights: dict[str, Tensor]) -> None:
        for feature in self._rounding:
            weights = feature.rounded_weights(weights)
        with torch.no_grad():
            for name, parameter in self._model.named_parameters():
                parameter.copy_(weights[name])

    def replay(self, batches: Batches, loss_scale: float = 1.0) -> Replayed:
        """Accumulate over each replica's micro-batches, then average over replicas in the dtype of communication."""
        try:
            return self._replay(batches, loss_scale)
        except RuntimeError:  # a model that cannot mix dtypes is meant to be cast whole, as by `model.to`
            cast = [to_device(own, self._device, self._dtype) for own in self.buffers]
            if all(one is cast[0][name] for name, one in self.buffers[0].items()):
                raise
            self.buffers = cast
            self._model.zero_grad()
            return self._replay(batches, loss_scale)

    def _replay(self, batches: Batches, loss_scale: float) -> Replayed:
        losses: list[list[Tensor]] = [[] for _ in batches]
        outputs: list[list[Tensor]] = [[] for _ in batches]
        total: dict[str, Tensor] = {}
        scores: dict[str, Tensor] = {}
        reached, sparse, buffers = set(), set[str](), []
        for replica, micro_batches in enumerate(batches):
            for name, buffer in self.buffers[min(replica, len(self.buffers) - 1)].items():
                owner, _, leaf = name.rpartition(".")
                setattr(self._model.get_submodule(owner), leaf, buffer.clone())
            for batch in micro_batches:
                inputs = to_device({key: batch[key] for key in batch if key != WEIGHT}, self._device, self._dtype)
                with self.choices.following(scores):
                    with self._arithmetic():
                        loss, output = self._model(**inputs)
                    self._backward(loss * (loss_scale * float(batch.get(WEIGHT, 1)) / len(micro_batches)))
                losses[replica].append(loss.detach())
                outputs[replica].append(output.detach())
            buffers.append(_buffers_of(self._model))
            for name, parameter in self._model.named_parameters():
                if parameter.grad is not None:
                    reached.add(name)
                    sparse |= {name} if parameter.grad.is_sparse else set()
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                share = self._sent(gradient.to(self._reduced)) / len(batches)
                total[name] = total[name] + share if name in total else share
                parameter.grad = None
        wide = torch.promote_types(self._reduced, torch.float32)
        gradients = {name: self._sent(gradient).to(wide) / loss_scale for name, gradient in total.items()}
        return Replayed(losses, outputs, gradients, frozenset(reached), frozenset(sparse), buffers, scores)

    def _backward(self, loss: Tensor) -> None:
        if self._precision:
            loss.backward()
            return
        # A checkpointed layer runs again in here. `backward` itself would step out of the mode.
        with StayInFloat64():
            torch.autograd.graph._engine_run_backward(
                (loss,), (torch.ones_like(loss),), False, False, (), allow_unreachable=True, accumulate_grad=True
            )

    def _sent(self, gradient: Tensor) -> Tensor:
        for feature in self._rounding:
            gradient = feature.rounded_gradient(gradient)
        return gradient

    def _arithmetic(self) -> contextlib.AbstractContextManager[Any]:
        if self._precision is None:
            return StayInFloat64()
        return autocast(self._precision, self._device)


def use_eager_experts(model: nn.Module) -> None:
    """transformers' grouped matrix product has no float64, and ignores autocast."""
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if hasattr(config, "_experts_implementation"):
            config._experts_implementation = "eager"


def _buffers_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.detach() for name, buffer in model.named_buffers(remove_duplicate=False)}


def autocast(precision: Precision, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(device.type, TORCH[precision.autocast]) if precision.autocast else contextlib.nullcontext()


def to_device(batch: Batch, device: torch.device, dtype: torch.dtype) -> Batch:
    return {key: value.to(device, dtype if value.is_floating_point() else None) for key, value in batch.items()}
