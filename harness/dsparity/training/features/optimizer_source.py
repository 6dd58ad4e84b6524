"""Who builds the optimizer: DeepSpeed from its config, or the script that passes it in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dsparity.parity.optimizers.registry import ALGORITHMS, algorithm_of
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Optimizer, Training
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Drop, Feature, Rule
from dsparity.versions import toolchain


class OptimizerSource(Feature):
    traits = tuple(trait for algorithm in ALGORITHMS.values() for trait in algorithm.traits)

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._algorithm, self._passed_in = algorithm_of(training.optimizer), training.optimizer.source == "torch"

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        algorithm = self._algorithm
        if not self._passed_in:
            stated = {key: one for key, one in algorithm.arguments.items() if key not in algorithm.spec.unstated}
            params = {key: list(one) if isinstance(one, tuple) else one for key, one in stated.items()}
            config["optimizer"] = {"type": algorithm.config_type, "params": params | algorithm.config_params}
        if self.training.offload_optimizer and (self._passed_in or algorithm.offloaded_class is None):
            config["zero_force_ds_cpu_optimizer"] = False
        if not algorithm.is_tested:
            config["zero_allow_untested_optimizer"] = True

    def require_tools(self, device: Device) -> None:
        if not self._passed_in:
            toolchain.require_compiler()
        if not self._passed_in and device == "cuda":
            toolchain.require_nvcc()

    def drops(self) -> Iterator[Drop]:
        spec, usual = self.training.optimizer, Optimizer().rule
        if spec.rule != usual:
            yield f"the {spec.rule} optimizer", {"optimizer": spec.replace(rule=usual, unstated=())}
        elif not self._passed_in:
            yield "DeepSpeed's optimizer", {"optimizer": spec.replace(source="torch")}

    def initialize(self, arguments: dict[str, Any]) -> None:
        if self._passed_in:
            arguments["optimizer"] = self._client = self._algorithm.build(arguments["model_parameters"])

    def begin_judged_run(self) -> None:
        from dsparity.capture import engine_state

        self._algorithm.expose_gradients(engine_state.basic_optimizer(self.rank.engine))

    def proofs(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        used, offloaded = engine_state.basic_optimizer(self.rank.engine), self._algorithm.offloaded_class
        name, package = type(used).__name__, type(used).__module__.partition(".")[0]
        # Accelerate swaps it for DeepSpeed's where the config insists on that one.
        swapped = self.training.offload_optimizer and self.rank.config.get("zero_force_ds_cpu_optimizer", True)
        if Rule.USUAL_OPTIMIZER in self.waived:
            return
        if self._passed_in and swapped:
            yield Claim.of(f"the optimizer is {offloaded}", name == offloaded, name)
        elif self._passed_in and self.training.loop == "trainer":
            yield Claim.of("the optimizer is the Trainer's AdamW", (package, name) == ("torch", "AdamW"), name)
        elif self._passed_in:
            yield Claim.of("the optimizer passed in is the one used", used is self._client, name)
        elif wanted := self._algorithm.wrapper_class:
            yield Claim.of(f"the optimizer is {wanted}", name == wanted, name)
        elif self._algorithm.replays:
            yield Claim.of(
                f"the optimizer is {self._algorithm.config_type}",
                name.lower().endswith(self._algorithm.config_type.lower()),
                name,
            )
        elif offloaded is None or self.training.settings.get("optimizer.params.torch_adam"):
            yield Claim.of("the optimizer is torch's", package == "torch", name)
        elif self.training.offload_optimizer:
            yield Claim.of(f"the optimizer is {offloaded}", name == offloaded, name)
        else:
            yield Claim.of("the optimizer is DeepSpeed's own", package == "deepspeed", name)
