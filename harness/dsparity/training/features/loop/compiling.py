"""`engine.compile()`, with plain torch.compile or with DeepCompile and its ZeRO passes."""

import os
from collections.abc import Iterator
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.trait import ZERO, awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, needs_key
from dsparity.versions import marks, toolchain
from dsparity.versions.tree import Tree

_OFFLOADS = ("offload_opt_states", "offload_parameters", "offload_activation")
#: The step at which DeepCompile compiles again, with the passes that its profile guides.
_GUIDED_STEP = 6
#: DeepCompile's offload passes move nothing while memory is ample. These settings tell them that it is not.
_FULL_GPU: dict[str | None, dict[str, str]] = {
    "offload_opt_states": {"DS_DC_OFFLOAD_OPT_BUDGET_GB": "0.000001"},
    "offload_activation": {"DS_DC_OFFLOAD_ACT_BUDGET_GB": "0.000001", "DS_DC_OFFLOAD_ACT_MIN_SIZE_MB": "0"},
}
internals = Internals(
    __name__,
    latest_passes="deepspeed.compile.backend:next_passes",
    pass_times="deepspeed.compile.backend:opt_pass_times",
    offload_opt_states="deepspeed.compile.passes.offload_adam_states:get_offload_op_stats",
    offload_activation="deepspeed.compile.passes.offload_activation:get_offload_activation_stats",
)


class Compiling(Hooks):
    def start(self) -> None:
        self.engine.compile(backend="inductor", compile_kwargs=self.rank.compile_options)

    def evidence(self) -> Iterator[Claim]:
        from dsparity.meters import compilation

        compiled = compilation.graphs() > 0 and compilation.generated_code()
        yield Claim.of("the model was compiled by Inductor", compiled, f"{compilation.graphs()} graphs")
        # Stage 3's hooks break the graph at every layer.
        if self.training.compiler == "torch" and self.training.stage < 3:
            yield Claim.of("the matrix products are in the compiled graphs", compilation.library_calls() > 0, "none")


class ZeroPasses(Hooks):
    """DeepCompile takes over ZeRO's communication, unless it is there to run AutoSP's or AutoTP's passes."""

    def prepare(self) -> None:
        os.environ.update(_FULL_GPU.get(self.training.deepcompile_offload, {}))

    def evidence(self) -> Iterator[Claim]:
        stage, offload = self.training.stage, self.training.deepcompile_offload
        ran = [one.__name__ for one in internals.find("latest_passes") or ()] if internals.find("pass_times") else []
        is_guided = stage == 3 and self.rank.segment.last >= _GUIDED_STEP
        word = "offload" if offload else "prefetch" if is_guided else f"z{stage}"
        yield Claim.of(f"DeepCompile's {word} pass ran", any(word in name for name in ran), ran or "no pass")
        if offload and offload in _FULL_GPU:
            counts = internals.find(offload)()
            moved = all(count > 0 for name, count in counts.items() if "planned" not in name)
            yield Claim.of("the pass offloads tensors and loads them again", moved, counts)


def _require_compiler(training: Training, tree: Tree) -> None:
    if training.compiler == "deepcompile":
        marks.require_key(tree, "deepcompile")


def _require_pass(training: Training, tree: Tree) -> None:
    if training.deepcompile_offload:
        marks.require_key(tree, training.deepcompile_offload)
    for variable in _FULL_GPU.get(training.deepcompile_offload, {}):
        if not any(variable in file.read_text(errors="replace") for file in tree.package.glob("compile/**/*.py")):
            raise Unsupported(f"this DeepSpeed has no `{variable}`, so it cannot be made to offload a small model")


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    if gpu and config.get("compile.deepcompile") and not fields.get("sequence"):
        del config["compile.deepcompile"]
        offloads = (one for one in _OFFLOADS if config.get(f"compile.{one}"))
        fields |= {"compiler": "deepcompile", "deepcompile_offload": (offload := next(offloads, None))}
        config.pop(f"compile.{offload}", None)


def _exempt(training: Training) -> Iterator[Invariant]:
    yield Invariant.GRADIENTS_RELEASED
    yield Invariant.PARAMETERS_RELEASED  # they stay gathered where memory allows
    if training.precision.autocast and not training.precision.communication:
        yield Invariant.COMMUNICATION_DTYPE  # it reduces each gradient in its weight's dtype
    if training.deepcompile_offload == "offload_opt_states":
        yield Invariant.STATE_IN_MEMORY


def _accommodations(training: Training, device: Device) -> Iterator[str]:
    if training.deepcompile_offload in _FULL_GPU:
        yield "the offload pass is told that the GPU is full"
    if device == "emulated":
        yield "DeepCompile times only small all-gathers, and every operator takes as long"


FEATURES = (
    Feature(
        awkward_option(
            "never-compiled",
            "DeepCompile in the config, but `compile` never called",
            *("stage1 accumulation", "stage3"),
            needs=ZERO,
            gpu_branches=True,
        ),
        config={"compile.deepcompile": True},
        requires=needs_key("deepcompile"),
    ),
    Feature(
        when=lambda training: training.compiles,
        hooks=Compiling,
        config=lambda training, _: {"compile.deepcompile": True} if training.compiler == "deepcompile" else {},
        requires=_require_compiler,
        requires_tools=lambda *_: toolchain.require_compiler(),
    ),
    Feature(
        when=lambda training: training.compiler == "deepcompile" and not (training.sequence or training.tensor_ranks),
        hooks=ZeroPasses,
        config=lambda training, _: {f"compile.{key}": True} if (key := training.deepcompile_offload) else {},
        adopt=_adopt,
        requires=_require_pass,
        requires_tools=lambda _, device: toolchain.require_nvcc() if device == "cuda" else None,
        accommodations=_accommodations,
        exempt=_exempt,
        warm_up_steps=lambda training: training.steps - 1,  # past the step at which it recompiles
    ),
)
