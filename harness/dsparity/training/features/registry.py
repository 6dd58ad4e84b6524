"""Every feature, and what a training's features come to together."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsparity.parity.expectations import MicroBatches
from dsparity.schemas import training as schema
from dsparity.schemas.course import EARLY_STEPS, LATE_STEP, LATE_STEPS, Course
from dsparity.schemas.errors import UsageError
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.scenario import Device
from dsparity.schemas.training import Segment, Training
from dsparity.training.features.accessors import EditGradients, EditShards, EditTogether, ReadGradients, RewriteWeights
from dsparity.training.features.accumulation import (
    Accumulation,
    BoundariesByHand,
    CoalescedReduction,
    NoSync,
    OwnAveraging,
    RampedBatch,
    UnmanagedAccumulation,
)
from dsparity.training.features.backward_passes import DirectBackward, MixedBackward, OutputBackward, TwoBackwards
from dsparity.training.features.between_steps import (
    AbandonedForward,
    EmptyCache,
    Evaluation,
    Gathering,
    Generating,
    InferenceMode,
    ModifiedOnOneRank,
    OffloadSomeStates,
    OffloadStates,
    Reloading,
    Saving,
    ZeroGrad,
)
from dsparity.training.features.checkpoint_habits import ClientStateKept, CustomLoading, FrozenExcluded, Untagged
from dsparity.training.features.clipping import Clipping
from dsparity.training.features.command_line import CommandLine
from dsparity.training.features.communication_dtype import CommunicationDtype
from dsparity.training.features.compiling import Compiling, ZeroPasses
from dsparity.training.features.data_loader import DataLoader
from dsparity.training.features.experts import ExpertParallelism
from dsparity.training.features.experts.autoep import AutoEp
from dsparity.training.features.experts.layers import MoeLayers
from dsparity.training.features.export import Export, ExportScript, GatheredExport
from dsparity.training.features.feature import Drop, Feature
from dsparity.training.features.forward_passes import ModuleCall, NoGradForward, TwoForwards
from dsparity.training.features.freezing import FrozenForAStep, LeftOut
from dsparity.training.features.fsdp2 import Fsdp2
from dsparity.training.features.hugging_face_loops import HuggingFaceLoops, ShortAccumulation, WithoutDeepSpeed
from dsparity.training.features.input_casting import InputCasting
from dsparity.training.features.labels import MaskedStep, UnevenLabels
from dsparity.training.features.leaks import Leaks
from dsparity.training.features.lone_ranks import LoneRanks
from dsparity.training.features.loss_scaling import LossScaling, ScaledLoss
from dsparity.training.features.loss_scaling.overflowing import OverflowingStep
from dsparity.training.features.mixed_weights import MixedWeights
from dsparity.training.features.model_shapes import ModelShapes
from dsparity.training.features.muon import Muon
from dsparity.training.features.observers import Logged, Profiled
from dsparity.training.features.odd_groups import (
    AllGiven,
    EmptyGroup,
    FrozenInGroups,
    RatesByHand,
    ReversedGroups,
    TensorRate,
)
from dsparity.training.features.offload import Offloading
from dsparity.training.features.offload.reflow import Reflow
from dsparity.training.features.offload.superoffload import SuperOffload
from dsparity.training.features.offload.zenflow import ZenFlow
from dsparity.training.features.optimizer_defaults import OptimizerDefaults
from dsparity.training.features.optimizer_source import OptimizerSource
from dsparity.training.features.other_engines import Critic, EarlierEngine
from dsparity.training.features.outside_loss import OutsideLoss
from dsparity.training.features.parameter_groups import ParameterGroups
from dsparity.training.features.passed_in import OptimizerFunction, SchedulerObject
from dsparity.training.features.pipeline import Pipeline
from dsparity.training.features.precision import Precision
from dsparity.training.features.quantized_communication import QuantizedCommunication
from dsparity.training.features.recomputation import ActivationCheckpointing, CheckpointingOptions, TiledMlp
from dsparity.training.features.resharding import Resharding
from dsparity.training.features.resume import Resume
from dsparity.training.features.saved_otherwise import OffloadedLater, Restaged
from dsparity.training.features.schedule import Scheduling
from dsparity.training.features.sequence_parallel import SequenceParallelism
from dsparity.training.features.sequence_parallel.autosp import AutoSp
from dsparity.training.features.sequence_parallel.ulysses import Ulysses
from dsparity.training.features.sequence_parallel.ulysses_hf import UlyssesHf
from dsparity.training.features.setbacks import DiscardedGradients, FailedForward, RolledBack
from dsparity.training.features.settings import ExtraSettings
from dsparity.training.features.starting_weights import StartingWeights
from dsparity.training.features.streams import Prefetched, SeveralStreams, SideStream
from dsparity.training.features.summing import SummedGradients
from dsparity.training.features.teacher import Teacher
from dsparity.training.features.tensor_parallel import AutoTp, WithoutPlan
from dsparity.training.features.ties import Ties
from dsparity.training.features.unusual_layers import KeptInFp32, TiledLinear, UnusualLayers
from dsparity.training.features.warm_start import FreshOptimizer, UniversalWarmStart, WarmStart
from dsparity.training.features.zero import Zero
from dsparity.training.features.zero.effects import ZeroEffects
from dsparity.training.features.zero.gpu_effects import GpuEffects
from dsparity.training.features.zero_init import ZeroInit
from dsparity.versions.tree import Tree

if TYPE_CHECKING:
    from dsparity.parity.replay import Batch

#: Hooks run in this order, and a later feature wraps an earlier one.
FEATURES: tuple[type[Feature], ...] = (
    *(Leaks, LoneRanks, StartingWeights, AllGiven, FrozenInGroups, LeftOut),
    *(ReversedGroups, TensorRate, EmptyGroup),
    *(ExpertParallelism, MoeLayers, AutoEp, AutoTp, Resharding, WithoutPlan, Ties),
    *(Precision, LossScaling, ScaledLoss, OptimizerSource, OptimizerDefaults, ParameterGroups, Scheduling, Clipping),
    *(Zero, ZeroEffects, GpuEffects, ZeroInit, QuantizedCommunication, Export, ExportScript, GatheredExport),
    *(SchedulerObject, OptimizerFunction, DataLoader, Untagged, FrozenExcluded, CustomLoading, ClientStateKept),
    *(Offloading, Reflow, SuperOffload, ZenFlow, Muon, Fsdp2),
    *(ModelShapes, UnusualLayers, KeptInFp32, MixedWeights, ActivationCheckpointing, CheckpointingOptions, TiledMlp),
    *(TiledLinear, SummedGradients, RampedBatch, ModuleCall, Teacher, InferenceMode, Saving),
    *(Accumulation, BoundariesByHand, OwnAveraging, NoSync, UnmanagedAccumulation, CoalescedReduction),
    *(DirectBackward, MixedBackward, OutputBackward, TwoBackwards, TwoForwards, NoGradForward, OutsideLoss, Critic),
    *(EarlierEngine, Reloading, RatesByHand, Gathering, ModifiedOnOneRank, Generating, AbandonedForward),
    *(ZeroGrad, Evaluation, EmptyCache, OffloadStates, OffloadSomeStates, RewriteWeights, ReadGradients),
    *(EditGradients, EditShards, EditTogether),
    *(FrozenForAStep, DiscardedGradients, FailedForward, RolledBack),
    *(Prefetched, SideStream, SeveralStreams),
    *(Pipeline, Compiling, SequenceParallelism, ZeroPasses, Ulysses, UlyssesHf, AutoSp),
    *(HuggingFaceLoops, WithoutDeepSpeed, UnevenLabels, MaskedStep, ShortAccumulation, OverflowingStep),
    *(Profiled, Logged, InputCasting, WarmStart, FreshOptimizer, UniversalWarmStart),
    *(Resume, OffloadedLater, Restaged, CommunicationDtype, ExtraSettings, CommandLine),
)
#: What the other features rest on. `--explain` drops these last, in this order.
_FOUNDATIONS = (
    *(HuggingFaceLoops, OptimizerSource, Compiling, Resume, Pipeline, Scheduling, Clipping),
    *(ZeroInit, Offloading, Accumulation, Precision, Zero),
)
_OPTIONS = {kind.option for kind in FEATURES}
_TRAITS = {trait.name for kind in FEATURES for trait in kind.traits}
_WARM_UP_STEPS = 2


class Features(tuple[Feature, ...]):
    """Those that a training has. Making one raises `UsageError` if they do not fit together."""

    training: Training
    mesh: Mesh

    def __new__(cls, training: Training) -> "Features":
        if unknown := (set(training.loop_options) - _OPTIONS) | (set(training.model_options) - _TRAITS):
            raise UsageError(f"no feature is called {min(unknown)!r}")
        features = super().__new__(cls, (kind(training) for kind in FEATURES if kind.is_on(training)))
        features.training, waived = training, frozenset(rule for feature in features for rule in feature.waives())
        features.mesh = Mesh({axis: size for feature in features for axis, size in feature.axes().items()})
        for feature in features:
            feature.waived, feature.mesh = waived, features.mesh
        return features

    @property
    def warm_up_steps(self) -> int:
        return max(_WARM_UP_STEPS, *(feature.warm_up_steps() for feature in self))

    @property
    def feeds_ahead(self) -> bool:
        return any(feature.feeds_ahead for feature in self)

    @property
    def course(self) -> Course:
        """The steps of its judged run."""
        leaps = all(feature.can_leap for feature in self)
        return Course(early=max(self.training.steps, EARLY_STEPS), late=LATE_STEPS if leaps else 0)

    def segments(self) -> tuple[Segment, ...]:
        whole: tuple[Segment, ...] = (Segment(first=0, last=self.training.steps),)
        return functools.reduce(lambda segments, feature: feature.segments(segments), self, whole)

    def micro_batches(self, seed: int, step: int, replica: int) -> list["Batch"]:
        from dsparity.training.models import registry as models

        make: MicroBatches = functools.partial(models.micro_batches, self.training, seed)
        for feature in self:
            make = functools.partial(feature.micro_batches, make)
        return make(step, replica)

    def config(self, ranks: int) -> dict[str, Any]:
        config: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": self.training.model.batch,
            "gradient_accumulation_steps": self.training.accumulation,
            "gradient_clipping": self.training.clipping,  # even at 0, since the default differs between versions
            "steps_per_print": LATE_STEP,  # so that the judged run prints, and no measured step does
            "zero_optimization": {},
        }
        for feature in self:
            feature.configure(config, ranks)
        return config

    def require(self, tree: Tree, device: Device) -> None:
        """Raise `Unsupported` if the version lacks one of them, or else `Unequipped` if the machine does."""
        for feature in self:
            feature.require(tree)
        for feature in self:
            feature.require_tools(device)

    def drops(self) -> Iterator[Drop]:
        by_kind = {type(feature): feature for feature in self}
        for kind in (*(kind for kind in by_kind if kind not in _FOUNDATIONS), *_FOUNDATIONS):
            yield from by_kind[kind].drops() if kind in by_kind else ()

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
            loop_options=tuple(feature.option for feature in self if feature.option and feature.in_baseline),
            pipeline=training.pipeline,
            sequence=training.sequence,
            tensor_ranks=training.tensor_ranks,
        )


def deepspeed_config(training: Training, ranks: int) -> dict[str, Any]:
    return Features(training).config(ranks)
