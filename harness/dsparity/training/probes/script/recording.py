"""Notes what a script gives its model, and what its loss asks of the model's outputs."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from dsparity.capture import engine_state
from dsparity.parity import snapshot
from dsparity.schemas.errors import HarnessError, Unsuited


@dataclass
class Call:
    """One forward pass that a loss may rest on."""

    inputs: tuple[Any, Any]
    random_state: Tensor
    #: Whether each module was in training mode.
    modes: list[bool]
    autocast: torch.dtype | None
    #: Its floating-point outputs, and the script's loss's gradient at each.
    outputs: list[Tensor]
    gradients: list[Tensor | None] = field(default_factory=list)


@dataclass
class StepNotes:
    #: For each backward pass, the calls behind it.
    passes: list[list[Call]] = field(default_factory=list)
    #: How often the engine's `step` was called.
    steps: int = 0
    #: Why the step cannot be replayed.
    obstacle: str | None = None


def floating(output: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(output)[0] if isinstance(leaf, Tensor) and leaf.is_floating_point()]


class Recorder:
    def __init__(self, device: torch.device) -> None:
        self._device, self.notes = device, StepNotes()
        self._open: list[tuple[Call, list[GradientEdge | None]]] = []
        #: Each group's hyperparameters at the engine's last `step`.
        self.rates: list[dict[str, Any]] = []
        #: Without ZeRO, the gradients' norm just before that.
        self.norm: float | None = None
        #: Whether the script says where an accumulation ends.
        self.sets_boundaries = False
        self._clip, torch.nn.utils.clip_grad_norm_ = torch.nn.utils.clip_grad_norm_, self._see_clipping

    def see_model(self, model: nn.Module, optimizer: Any, parameters: list[Any] | None) -> None:
        """Before DeepSpeed has it. A model that was built under `zero.Init` is gathered."""
        for module in model.modules() if self._device.type == "cuda" else ():
            if isinstance(module, nn.Dropout):  # a GPU draws another mask in each dtype
                module.p = 0.0
        self.parameters = dict(model.named_parameters())
        whole = {
            id(one): nn.Parameter(engine_state.working_weight(one).cpu(), one.requires_grad)
            for one in self.parameters.values()
        }
        try:
            self.plain = copy.deepcopy(model, whole)
        except Exception as error:
            raise Unsuited(f"the model cannot be copied, so there can be no reference: {error}") from error
        given = getattr(optimizer, "param_groups", None) or [one for one in parameters or () if isinstance(one, dict)]
        for group in given:
            group["params"] = list(group["params"])
        #: As the script gave them, with each parameter by its id.
        self.groups = [group | {"params": list(map(id, group["params"]))} for group in given]
        listed = {one for group in self.groups for one in group["params"]}
        listed = listed or set(map(id, parameters or self.parameters.values()))
        for name, parameter in self.parameters.items():
            if parameter.requires_grad and id(parameter) not in listed:
                self.notes.obstacle = f"{name} needs a gradient, but is in none of the optimizer's groups"

    def see_engine(self, engine: Any) -> None:
        self.engine, self._forward, self._backward = engine, engine.forward, engine.backward
        engine.forward, engine.backward, engine.load_checkpoint = (
            self._see_forward,
            self._see_backward,
            self._refuse_load,
        )
        self.config = engine._config._param_dict
        self.accumulation = self.config.get("gradient_accumulation_steps") or engine.gradient_accumulation_steps()
        self._set_boundary = engine.set_gradient_accumulation_boundary
        engine.set_gradient_accumulation_boundary = self._see_boundary
        # DeepSpeed may have dropped the empty groups.
        kept = len(engine_state.basic_optimizer(engine).param_groups) == len(self.groups)
        self.groups = [group for group in self.groups if kept or group["params"]]
        places = {one: index for index, group in enumerate(self.groups) for one in group["params"]}
        self.group_of = {name: places.get(id(one), 0) for name, one in self.parameters.items()}

    def see_step(self) -> None:
        self.notes.steps += 1
        gradients = [one.grad.double().norm() for one in self.parameters.values() if one.grad is not None]
        plain = not (self.engine.zero_optimization() or self.engine.fp16_enabled() or "torch_autocast" in self.config)
        self.norm = torch.stack(gradients).norm().item() if plain and gradients else None
        groups = engine_state.basic_optimizer(self.engine).param_groups
        self.rates = [{key: value for key, value in group.items() if key != "params"} for group in groups]

    def take(self) -> StepNotes:
        notes, self.notes, self._open = self.notes, StepNotes(obstacle=self.notes.obstacle), []
        return notes

    def _see_forward(self, *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            if any(one.training and getattr(one, "track_running_stats", False) for one in self.engine.module.modules()):
                self.notes.obstacle = "a pass without gradients updates running statistics"
            return self._forward(*arguments, **options)
        if any(one.grad_fn for one in floating((arguments, options))):
            self.notes.obstacle = "an input of the model is itself being trained"
        kind = self._device.type
        call = Call(
            inputs=tree_map_only(Tensor, snapshot.copy, (arguments, options)),
            random_state=torch.get_rng_state(),
            modes=[module.training for module in self.engine.module.modules()],
            autocast=torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None,
            outputs=[],
        )
        on_gpu = torch.cuda.get_rng_state() if kind == "cuda" else call.random_state
        try:
            leaves, shape = tree_flatten(self._forward(*arguments, **options))
        except Exception as error:
            self._require_plain_forward(call, error)
            raise
        if kind == "cuda" and not torch.equal(on_gpu, torch.cuda.get_rng_state()):
            self.notes.obstacle = "the model draws random numbers on the GPU"
        # Copies part the script's own arithmetic from the model's, and from whatever hooks the engine has set.
        leaves = [leaf.clone() if floating(leaf) else leaf for leaf in leaves]
        call.outputs = list(map(snapshot.copy, floating(leaves)))
        self._open.append((call, [get_gradient_edge(one) if one.requires_grad else None for one in floating(leaves)]))
        return tree_unflatten(leaves, shape)

    def _see_backward(self, loss: Tensor, *arguments: Any, **options: Any) -> Any:
        edges = [edge for _, own in self._open for edge in own if edge]
        if not edges or self._reaches_parameters(loss, {edge.node for edge in edges}):
            self.notes.obstacle = "the loss uses the model's parameters outside the engine's forward pass"
            return self._backward(loss, *arguments, **options)
        divisor = self.accumulation if options.get("scale_wrt_gas", True) else 1
        # Scaled, so that the script's own fp16 arithmetic overflows and underflows as it will under the engine.
        scale = (self.engine.fp16_enabled() and engine_state.loss_scale(self.engine)) or 1.0
        found = iter(torch.autograd.grad(loss / divisor * scale, edges, retain_graph=True, allow_unused=True))
        calls = []
        for call, own in self._open:
            gradients = [next(found) if edge else None for edge in own]
            if any(one is not None for one in gradients):
                calls.append(copy.copy(call))
                calls[-1].gradients = [None if one is None else one.cpu().double() / scale for one in gradients]
        self.notes.passes.append(calls)
        return self._backward(loss, *arguments, **options)

    def _reaches_parameters(self, loss: Tensor, outputs: set[Any]) -> bool:
        own, seen, waiting = set(map(id, self.parameters.values())), set(outputs), [loss.grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                if id(getattr(node, "variable", None)) in own:
                    return True
                seen.add(node)
                waiting += [following for following, _ in node.next_functions]
        return False

    def _see_boundary(self, is_boundary: bool) -> None:
        self.sets_boundaries = True
        self._set_boundary(is_boundary)

    def _see_clipping(self, parameters: Any, *arguments: Any, **options: Any) -> Tensor:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if any(parameter.grad is not None for parameter in parameters):
            self.notes.obstacle = "the script clips gradients itself"
        return self._clip(parameters, *arguments, **options)

    def _refuse_load(self, *arguments: Any, **options: Any) -> Any:
        loaded = type(self.engine).load_checkpoint(self.engine, *arguments, **options)
        if loaded[0] is not None:
            raise Unsuited("the script resumes from a checkpoint: check it from its first step")
        return loaded

    def _require_plain_forward(self, call: Call, error: Exception) -> None:
        """A fault in the model passes through DeepSpeed's code too."""
        dtype = next(iter(self.parameters.values())).dtype
        try:
            copy.deepcopy(self.plain).to(dtype)(*call.inputs[0], **call.inputs[1])
        except type(error):
            raise HarnessError(f"the model raises in plain PyTorch too: {type(error).__name__}: {error}") from error
