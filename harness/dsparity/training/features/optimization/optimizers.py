"""Who builds the optimizer: DeepSpeed from its config, or the script that passes it in."""

from collections.abc import Iterator
from typing import Any

from dsparity.parity.optimizers.registry import ALGORITHMS, algorithm_of
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, OFFLOADED, Trait, awkward_option
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, always
from dsparity.versions import toolchain

_DEFAULTS = "optimizer-defaults"


class OptimizerSource(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        if self.training.optimizer.source == "torch":
            arguments["optimizer"] = self._client = self.rank.make_optimizer(arguments["model_parameters"])

    def begin_judged_run(self) -> None:
        from dsparity.capture import engine_state

        algorithm_of(self.training.optimizer).expose_gradients(engine_state.basic_optimizer(self.engine))

    def evidence(self) -> Iterator[Claim]:
        from dsparity.capture import engine_state

        algorithm, passed_in = algorithm_of(self.training.optimizer), self.training.optimizer.source == "torch"
        used, offloaded = engine_state.basic_optimizer(self.engine), algorithm.offloaded_class
        name, package = type(used).__name__, type(used).__module__.partition(".")[0]
        # Accelerate swaps it for DeepSpeed's where the config insists on that one.
        swapped = self.training.offload_optimizer and self.rank.config.get("zero_force_ds_cpu_optimizer", True)
        if Invariant.USUAL_OPTIMIZER in self.exempt:
            return
        if passed_in and swapped:
            yield Claim.of(f"the optimizer is {offloaded}", name == offloaded, name)
        elif passed_in and self.training.loop == "trainer":
            yield Claim.of("the optimizer is the Trainer's AdamW", (package, name) == ("torch", "AdamW"), name)
        elif passed_in:
            yield Claim.of("the optimizer passed in is the one used", used is self._client, name)
        elif wanted := algorithm.wrapper_class:
            yield Claim.of(f"the optimizer is {wanted}", name == wanted, name)
        elif algorithm.replays:
            yield Claim.of(
                f"the optimizer is {algorithm.config_type}", name.lower().endswith(algorithm.config_type.lower()), name
            )
        elif offloaded is None or self.training.settings.get("optimizer.params.torch_adam"):
            yield Claim.of("the optimizer is torch's", package == "torch", name)
        elif self.training.offload_optimizer:
            yield Claim.of(f"the optimizer is {offloaded}", name == offloaded, name)
        else:
            yield Claim.of("the optimizer is DeepSpeed's own", package == "deepspeed", name)


class OptimizerFunction(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        built, given = arguments["optimizer"], arguments["model_parameters"]
        self._calls: list[bool] = []

        def build(parameters: Any) -> Any:
            self._calls.append([*map(id, parameters)] == [*map(id, given)])
            return built

        arguments["optimizer"] = build

    def evidence(self) -> Iterator[Claim]:
        yield Claim.of("the function is called once, with `model_parameters`", self._calls == [True], self._calls)


def _config(training: Training, ranks: int) -> dict[str, Any]:
    algorithm, passed_in = algorithm_of(training.optimizer), training.optimizer.source == "torch"
    config: dict[str, Any] = {}
    if not passed_in:
        left_out = ("betas", "eps", "weight_decay") if training.has(_DEFAULTS) else training.optimizer.unstated
        stated = {key: one for key, one in algorithm.arguments.items() if key not in left_out}
        params = {key: list(one) if isinstance(one, tuple) else one for key, one in stated.items()}
        config["optimizer"] = {"type": algorithm.config_type, "params": params | algorithm.config_params}
    if training.offload_optimizer and (passed_in or algorithm.offloaded_class is None):
        config["zero_force_ds_cpu_optimizer"] = False
    if not algorithm.is_tested:
        config["zero_allow_untested_optimizer"] = True
    return config


def _require_tools(training: Training, device: Device) -> None:
    if training.optimizer.source != "torch":
        toolchain.require_compiler()
        if device == "cuda":
            toolchain.require_nvcc()


def _defaults(name: str, needs: str, betas: tuple[float, float], eps: float, *tried_with: str) -> Trait:
    """A config that gives its optimizer a rate and nothing else, so that a changed default shows."""
    change = {"loop_options": (_DEFAULTS,), "optimizer": {"betas": list(betas), "eps": eps, "weight_decay": 0.0}}
    about = "with its default betas, epsilon and weight decay"
    return Trait(name, about, change, needs=needs, excluded=AWKWARD, tried_with=tried_with)


FEATURES = (
    Feature(
        when=always,
        related=(
            *(trait for algorithm in ALGORITHMS.values() for trait in algorithm.traits),
            _defaults(
                "adam-defaults",
                "deepspeed-adam|adam-l2",
                (0.9, 0.999),
                1e-8,
                *(f"{context} {adam}" for context in ("stage2", OFFLOADED) for adam in ("deepspeed-adam", "adam-l2")),
            ),
            _defaults("muon-defaults", "muon", (0.9, 0.95), 1e-10, "stage2 muon"),
        ),
        hooks=OptimizerSource,
        config=_config,
        requires_tools=_require_tools,
    ),
    Feature(
        awkward_option(
            "optimizer-function",
            "an optimizer that a function gives",
            "stage0",
            f"{OFFLOADED} groups",
            "stage3",
            axis="passed-in",
        ),
        hooks=OptimizerFunction,
    ),
)
