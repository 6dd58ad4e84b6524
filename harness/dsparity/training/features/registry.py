"""Every feature, and what a training's features come to together."""

import copy
import functools
import importlib
from typing import Any

from dsparity.parity.expectations import Batch, MicroBatches
from dsparity.schemas import training as schema
from dsparity.schemas.course import EARLY_STEPS, LATE_STEP, LATE_STEPS, Course
from dsparity.schemas.errors import UsageError
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Segment, Training
from dsparity.training.features import validity
from dsparity.training.features.checkpoints import resume
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature, value_for
from dsparity.versions.tree import Tree

#: Hooks run in this order, and a later feature wraps an earlier one.
_MODULES = (
    *("loop.leaks", "loop.launch", "optimization.groups"),
    *(
        "parallelism.experts",
        "parallelism.moe_layer",
        "parallelism.autoep",
        "parallelism.autotp",
        "parallelism.resharding",
    ),
    *("precision.dtypes", "precision.own_cast", "precision.loss_scale", "precision.overflow"),
    *("optimization.optimizers", "optimization.schedules", "optimization.clipping"),
    *("zero.stages", "zero.options", "zero.effects", "zero.gpu_effects", "zero.init", "zero.quantized"),
    *("checkpoints.export", "checkpoints.habits"),
    *("zero.offload", "zero.reflow", "zero.superoffload", "zero.zenflow", "optimization.muon"),
    *("shapes.options", "shapes.layers", "shapes.recomputation"),
    *("batches.accumulation", "batches.data"),
    *("loop.backward", "loop.forward", "loop.other_engines", "loop.between_steps", "zero.accessors"),
    *("loop.setbacks", "loop.streams"),
    *("parallelism.pipeline", "loop.inspecting", "parallelism.sequence", "loop.compiling"),
    *("parallelism.ulysses", "parallelism.ulysses_hf", "parallelism.autosp"),
    *("loop.frameworks", "loop.observers", "checkpoints.warm_start", "checkpoints.resume", "loop.config"),
)
FEATURES: tuple[Feature, ...] = tuple(
    feature for name in _MODULES for feature in importlib.import_module(f"{__package__}.{name}").FEATURES
)
_TRAITS = [trait for feature in FEATURES for trait in feature.traits]
#: By a trait's name, what it is in words.
MEANINGS = {trait.name: trait.about for trait in _TRAITS}
_LOOP_OPTIONS = {option for trait in _TRAITS for option in trait.change.get("loop_options", ())}
_MODEL_OPTIONS = {trait.name for trait in _TRAITS}
#: The loop options that change what is computed, and that plain PyTorch's run therefore keeps.
_IN_BASELINE = ("groups", "uneven-labels", "masked-step")
_WARM_UP_STEPS = 2


class Features(tuple[Feature, ...]):
    """Those that a training has. Making one raises `UsageError` if they do not fit together."""

    training: Training
    mesh: Mesh
    exempt: frozenset[Invariant]

    def __new__(cls, training: Training) -> "Features":
        if unknown := (set(training.loop_options) - _LOOP_OPTIONS) | (set(training.model_options) - _MODEL_OPTIONS):
            raise UsageError(f"no feature is called {min(unknown)!r}")
        features = super().__new__(cls, (feature for feature in FEATURES if feature.is_on(training)))
        if objection := next(validity.objections(training, features), None):
            raise UsageError(objection)
        features.training, features.mesh = training, training.mesh
        features.exempt = frozenset(one for feature in features for one in value_for(feature.exempt, training))
        return features

    @functools.cached_property
    def expectations(self) -> list[Expects]:
        return [feature.expects(self.training, self.exempt) for feature in self if feature.expects]

    @property
    def hooks(self) -> list[type[Hooks]]:
        return [feature.hooks for feature in self if feature.hooks]

    @property
    def warm_up_steps(self) -> int:
        return max(_WARM_UP_STEPS, *(value_for(feature.warm_up_steps, self.training) for feature in self))

    @property
    def feeds_ahead(self) -> bool:
        """Whether a batch is on the device ahead of time, so that the host need not wait for the step before."""
        return self.training.has("prefetched")

    @property
    def course(self) -> Course:
        """The steps of its judged run."""
        leaps = all(feature.can_leap for feature in self)
        return Course(early=max(self.training.steps, EARLY_STEPS), late=LATE_STEPS if leaps else 0)

    def segments(self) -> tuple[Segment, ...]:
        """The judged run, as the jobs that take its steps in turn."""
        return resume.segments(self.training)

    def micro_batches(self, seed: int, step: int, replica: int) -> list[Batch]:
        from dsparity.training.models import registry as models

        make: MicroBatches = functools.partial(models.micro_batches, self.training, seed)
        for expects in self.expectations:
            make = functools.partial(expects.micro_batches, make)
        return make(step, replica)

    def config(self, ranks: int) -> dict[str, Any]:
        config: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": self.training.model.batch,
            "gradient_accumulation_steps": self.training.accumulation,
            "gradient_clipping": self.training.clipping,  # even at 0, since the default differs between versions
            "steps_per_print": LATE_STEP,  # so that the judged run prints, and no measured step does
        }
        for feature in self:
            own = feature.config(self.training, ranks) if callable(feature.config) else feature.config
            for key, value in own.items():
                *path, leaf = key.split(".")
                section = functools.reduce(lambda section, name: section.setdefault(name, {}), path, config)
                section[leaf] = copy.deepcopy(value)
        return config

    def require(self, tree: Tree, device: Device) -> None:
        """Raise `Unsupported` if the version lacks one of them, or else `Unequipped` if the machine does."""
        for feature in self:
            feature.requires(self.training, tree)
        for feature in self:
            feature.requires_tools(self.training, device)

    def accommodations(self, device: Device) -> tuple[str, ...]:
        return tuple(one for feature in self for one in feature.accommodations(self.training, device))

    def without_deepspeed(self, model: Any) -> None:
        """Make a model ready to be trained in plain PyTorch."""
        for expects in self.expectations:
            expects.saw_model(model, dict(model.named_parameters()))
        for feature in self:
            if feature.without_deepspeed:
                feature.without_deepspeed(self.training, model)

    def baseline(self) -> Training:
        """The same training under DistributedDataParallel, with autocast for a 16-bit recipe."""
        training, compute = self.training, self.training.precision.compute
        return Training(
            model=training.model,
            loop="ddp",
            precision=schema.Precision(
                autocast=None if compute == "fp32" else compute, loss_scale_power=training.precision.loss_scale_power
            ),
            optimizer=training.optimizer.replace(source="torch"),
            steps=training.steps,
            accumulation=training.accumulation,
            clipping=training.clipping,
            schedule=training.schedule,
            loop_options=tuple(filter(training.has, _IN_BASELINE)),
            pipeline=training.pipeline,
            sequence=training.sequence,
            tensor_ranks=training.tensor_ranks,
        )


def deepspeed_config(training: Training, ranks: int) -> dict[str, Any]:
    return Features(training).config(ranks)
