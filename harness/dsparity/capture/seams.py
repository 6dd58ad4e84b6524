"""The private calls and flags by which an engine's work can be followed from outside."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from dsparity.capture import engine_state, parallelism, shards
from dsparity.capture.internals import Internals

internals = Internals(
    __name__,
    config="_param_dict",
    boundary="_is_gradient_accumulation_boundary",
    gatherer="parameter_offload",
)

#: A function, as its owner and its name there.
Seam = tuple[Any, str]

#: DeepSpeed's optimizers that take the gradient as torch's do.
ADAMS, LIONS = ("FusedAdam", "DeepSpeedCPUAdam"), ("FusedLion", "DeepSpeedCPULion")
_PLAIN = (*ADAMS, *LIONS, "DeepSpeedCPUAdagrad")
#: Hooks from these modules are part of a divided model's own arithmetic.
_OF_THE_MODEL = ("deepspeed.module_inject", "deepspeed.sequence")


def given_config(config_class: Any) -> dict[str, Any]:
    return internals.read(config_class, "config")


def optimizer_handover() -> Seam:
    """Is given the basic optimizer, while that still has the model's own parameters."""
    return deepspeed.DeepSpeedEngine, "_do_optimizer_sanity_check"


def tensor_making() -> Seam:
    """Is given one of torch's functions that make tensors, and returns what stands for it under `zero.Init`."""
    return deepspeed.zero.partition_parameters, "zero_wrapper_for_fp_tensor_constructor"


def step(engine: Any) -> Seam:
    return engine, "_take_model_step" if parallelism.is_pipeline(engine) else "step"


def gathering(engine: Any) -> list[Seam]:
    """Each is given a module, and returns once stage 3 has gathered its weights."""
    if not engine.zero_optimization_partition_weights():
        return []
    owner = internals.read(engine.optimizer, "gatherer")
    return [(owner, "pre_sub_module_forward_function"), (owner, "pre_sub_module_backward_function")]


def gathered(module: nn.Module) -> Iterator[Tensor]:
    """Its weights that are whole just now."""
    for one in module.parameters(recurse=bool(getattr(module, "_z3_leaf", False))):
        if shards.is_partitioned(one) and vars(one)["ds_status"].name == "AVAILABLE":
            yield one


def consolidation(engine: Any) -> Seam:
    """Every rank calls it, and rank 0 gets stage 3's whole weights."""
    return engine, "_zero3_consolidated_16bit_state_dict"


def slice_gathering(engine: Any) -> list[Seam]:
    """Under AutoTP, it gives the whole weights."""
    name = "_consolidated_16bit_state_dict"
    return [(engine, name)] if engine.mp_world_size > 1 and hasattr(type(engine), name) else []


def declared_boundary(engine: Any) -> bool | None:
    """Whether the script has said that the next `step` updates. None where the config's count decides."""
    if parallelism.is_pipeline(engine) or not getattr(engine, "managed_gradient_accumulation", lambda: True)():
        return True
    return internals.read(engine, "boundary")


def stage_loss(engine: Any) -> Tensor | None:
    """What a pipeline's last stage runs backward from."""
    return engine.loss if engine.is_last_stage() else None


def divides_loss(engine: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether this call of `backward` asks for the division by the accumulation steps. An attribute overrides it."""
    if (overriding := vars(engine).get("scale_wrt_gas")) is not None:
        return bool(overriding)
    method = inspect.unwrap(deepspeed.DeepSpeedEngine.backward)
    method = inspect.getclosurevars(method).nonlocals.get("func", method)  # under NVTX's wrapper
    named = dict(zip(list(inspect.signature(method).parameters)[1:], arguments, strict=False)) | dict(options)
    return bool(named.get("scale_wrt_gas", True))


def clipping_limits(engine: Any) -> tuple[float, ...]:
    """The places where a script can change the limit. The last one acts."""
    return engine.gradient_clipping(), *([engine.optimizer.clip_grad] if shards.is_wrapped(engine) else [])


def loss_scale(engine: Any) -> float:
    """1 where there is none."""
    autocasts = getattr(engine, "torch_autocast_enabled", bool)() and engine.torch_autocast_dtype() == torch.float16
    return (engine_state.loss_scale(engine) if engine.fp16_enabled() or autocasts else None) or 1.0


def overflowed(engine: Any) -> bool:
    return bool(getattr(engine.optimizer, "overflow", False))


def is_destroyed(engine: Any) -> bool:
    return bool(vars(engine).get("_destroyed"))


def is_of_the_engine(hook: Callable[..., Any], *, came_with_it: bool = False) -> bool:
    """`came_with_it` says that it was registered while the engine was being made."""
    module = getattr(hook, "__module__", None) or ""
    return (came_with_it or module.startswith("deepspeed.")) and not module.startswith(_OF_THE_MODEL)


def obstacle(engine: Any) -> str | None:
    """What keeps it from being followed: gradients that go round autograd, or tensors that are changed on purpose."""
    kind, own = type(engine.basic_optimizer), vars(engine)
    config = given_config(own["_config"])
    zero = config.get("zero_optimization") if isinstance(config.get("zero_optimization"), dict) else {}
    found = {
        type(engine.optimizer).__name__: engine.basic_optimizer is not None and not shards.is_known(engine),
        kind.__name__: kind.__module__.startswith("deepspeed.") and kind.__name__ not in _PLAIN,
        "DeepCompile": config.get("compile", {}).get("deepcompile"),
        "compiled autograd": own.get("_is_compiled_autograd_enabled"),
        "ZenFlow": own.get("zenflow"),
        "ZeRO++'s quantization": any(value for key, value in (zero or {}).items() if key.startswith("zero_quantized")),
        "quantized training": config.get("compression_training") or config.get("quantize_training"),
        "Apex AMP": config.get("amp", {}).get("enabled"),
        "DualPipeV": type(engine).__name__ == "DualPipeVEngine",
        "AutoEP's deferred or folded gradients": own.get("_autoep_dw_stagings")
        or getattr(own.get("_autoep_folding_spec"), "tp_size", 1) > 1,
        "AutoTP's replicated key and value heads": own.get("_replicated_kv_reducers"),
    }
    return next((name for name, holds in found.items() if holds), None)
