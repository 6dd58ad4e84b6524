"""`engine.compile()`, with plain torch.compile or with DeepCompile and its ZeRO passes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.schemas.errors import Unsupported
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Drop, Feature, Rule
from dsparity.versions import marks, toolchain
from dsparity.versions.tree import Tree

_OFFLOADS = ("offload_opt_states", "offload_parameters", "offload_activation")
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


class Compiling(Feature):
    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.compiles

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        if self.training.compiler == "deepcompile":
            config["compile"] = config.get("compile", {}) | {"deepcompile": True}

    def require(self, tree: Tree) -> None:
        if self.training.compiler == "deepcompile":
            marks.require_key(tree, "deepcompile")

    def require_tools(self, device: Device) -> None:
        toolchain.require_compiler()

    def drops(self) -> Iterator[Drop]:
        if not self.training.sequence:
            yield "compiling", {"compiler": None}

    def start(self) -> None:
        self.rank.engine.compile(backend="inductor", compile_kwargs=self.rank.compile_options)

    def proofs(self) -> Iterator[Claim]:
        from dsparity.meters import compilation

        compiled = compilation.graphs() > 0 and compilation.generated_code()
        yield Claim.of("the model was compiled by Inductor", compiled, f"{compilation.graphs()} graphs")
        # Stage 3's hooks break the graph at every layer.
        if self.training.compiler == "torch" and self.training.stage < 3:
            yield Claim.of("the matrix products are in the compiled graphs", compilation.library_calls() > 0, "none")


class ZeroPasses(Feature):
    """DeepCompile takes over ZeRO's communication, unless it is there to run AutoSP's or AutoTP's passes."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._offload, self._environment = training.deepcompile_offload, _FULL_GPU.get(training.deepcompile_offload, {})

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return training.compiler == "deepcompile" and not (training.sequence or training.tensor_ranks)

    def waives(self) -> Iterator[Rule]:
        yield Rule.GRADIENTS_RELEASED
        yield Rule.PARAMETERS_RELEASED  # they stay gathered where memory allows
        if self.training.precision.autocast and not self.training.precision.communication:
            yield Rule.COMMUNICATION_DTYPE  # it reduces each gradient in its weight's dtype
        if self._offload == "offload_opt_states":
            yield Rule.STATE_IN_MEMORY

    def warm_up_steps(self) -> int:
        return self.training.steps - 1  # past the step at which it recompiles

    @classmethod
    def adopt(cls, config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
        if gpu and config.get("compile.deepcompile") and not fields.get("sequence"):
            del config["compile.deepcompile"]
            offloads = (one for one in _OFFLOADS if config.get(f"compile.{one}"))
            fields |= {"compiler": "deepcompile", "deepcompile_offload": (offload := next(offloads, None))}
            config.pop(f"compile.{offload}", None)

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        if self._offload:
            config["compile"][self._offload] = True

    def require(self, tree: Tree) -> None:
        if self._offload:
            marks.require_key(tree, self._offload)
        for variable in self._environment:
            if not any(variable in file.read_text(errors="replace") for file in tree.package.glob("compile/**/*.py")):
                raise Unsupported(f"this DeepSpeed has no `{variable}`, so it cannot be made to offload a small model")

    def require_tools(self, device: Device) -> None:
        if device == "cuda":
            toolchain.require_nvcc()

    def accommodations(self, made: tuple[str, ...], device: Device) -> tuple[str, ...]:
        if device == "emulated":
            made = (*made, "DeepCompile times only small all-gathers, and every operator takes as long")
        return ("the offload pass is told that the GPU is full", *made) if self._environment else made

    def prepare(self) -> None:
        os.environ.update(self._environment)

    def proofs(self) -> Iterator[Claim]:
        stage = self.training.stage
        ran = [one.__name__ for one in internals.find("latest_passes") or ()] if internals.find("pass_times") else []
        word = "offload" if self._offload else "prefetch" if stage == 3 else f"z{stage}"
        yield Claim.of(f"DeepCompile's {word} pass ran", any(word in name for name in ran), ran or "no pass")
        if self._offload and self._environment:
            counts = internals.find(self._offload)()
            moved = all(count > 0 for name, count in counts.items() if "planned" not in name)
            yield Claim.of("the pass offloads tensors and loads them again", moved, counts)
