"""A training, as data. Its features follow from these fields."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from dsparity.schemas.base import Data
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.models import Blocks, Llama, Mlp
from dsparity.schemas.user_models import UserModel

Dtype = Literal["fp32", "bf16", "fp16"]
Offload = Literal["cpu", "nvme"]
BYTES: dict[Dtype, int] = {"fp32": 4, "bf16": 2, "fp16": 2}
Model = Mlp | Llama | Blocks | UserModel


class Precision(Data):
    """The dtypes of a training recipe."""

    #: The working weights, which the forward pass reads.
    weights: Dtype = "fp32"
    autocast: Dtype | None = None
    masters: Dtype = "fp32"
    moments: Dtype = "fp32"
    #: `communication_data_type` and `grad_accum_dtype`. None leaves each to DeepSpeed.
    communication: Dtype | None = None
    accumulation: Dtype | None = None
    #: Where a dynamic loss scale starts, as a power of two.
    loss_scale_power: int = 0

    @property
    def compute(self) -> Dtype:
        return self.autocast or self.weights

    @property
    def is_scaled(self) -> bool:
        """Whether it has one loss scale: the `fp16` section's, or else autocast's."""
        return (self.weights, self.autocast) in (("fp16", None), ("fp32", "fp16"))


class Optimizer(Data):
    """No default here is DeepSpeed's or torch's, so a value that is ignored shows."""

    #: A name in parity/optimizers/registry.py.
    rule: str = "adamw"
    #: `deepspeed` builds it from the config; `torch` passes in one from `torch.optim`.
    source: Literal["deepspeed", "torch"] = "deepspeed"
    lr: float = 2e-3
    betas: tuple[float, float] = (0.875, 0.95)
    eps: float = 1e-7
    weight_decay: float = 0.1
    #: Under the rule `torch`: a class of `torch.optim`, and all its arguments but the rate.
    #: Muon and ZenFlow have `params` too.
    name: str = ""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    #: The arguments that the config leaves to DeepSpeed. The fields above hold what its documentation says they are.
    unstated: tuple[str, ...] = ()


class Schedule(Data):
    """A learning-rate schedule, as the config's `scheduler` section has it: DeepSpeed's, or else torch's.

    `StepLR` is passed in, and so is `transformers`, whose `name` is one of that library's.
    """

    type: str
    #: For a `StepLR` that a user's config names.
    in_config: bool = False
    params: dict[str, JsonValue]


class SequenceParallel(Data):
    """How each sequence is split among a group of ranks."""

    method: Literal["ulysses", "ulysses-hf", "autosp"]
    size: int = 2
    sequence_first: bool = False
    #: Let DeepSpeed make the groups from sizes in its config, in place of passing it an `mpu`.
    mesh: bool = False
    #: Combine the ranks' losses by a differentiable all-gather, as the Hugging Face Trainer does.
    gathered_loss: bool = False


class ExpertParallel(Data):
    """How a mixture's experts are divided among a group of ranks."""

    #: `layer` is `deepspeed.moe.layer.MoE`, and `autoep` the engine's replacement of a `transformers` mixture.
    method: Literal["layer", "autoep"]
    size: int = 2


class Training(Data):
    """A model trained for some steps."""

    kind: Literal["training"] = "training"
    model: Annotated[Model, Field(discriminator="kind")]
    #: A name in loops/registry.py.
    loop: str = "deepspeed"
    stage: int = Field(default=0, ge=0, le=3)
    precision: Precision = Precision()
    optimizer: Optimizer = Optimizer()
    zero_init: bool = False
    offload_optimizer: Offload | None = None
    offload_parameters: Offload | None = None
    compiler: Literal["torch", "deepcompile"] | None = None
    deepcompile_offload: Literal["offload_opt_states", "offload_parameters", "offload_activation"] | None = None
    sequence: SequenceParallel | None = None
    #: How many ranks divide each matrix under AutoTP.
    tensor_ranks: int = 0
    experts: ExpertParallel | None = None
    steps: int = Field(default=5, ge=1)
    accumulation: int = Field(default=1, ge=1)
    #: The largest norm of all gradients together. 0 is no clipping.
    clipping: float = Field(default=0.0, ge=0)
    schedule: Schedule | None = None
    #: More of DeepSpeed's config, by dotted key. None of it may change the result, unless `lossy` says so.
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    #: Whether it rounds on purpose. Unless a feature knows the format, the status is then at best `unjudged`.
    lossy: bool = False
    #: Half-way, save a checkpoint and go on from it in fresh processes. The others go through a universal
    #: checkpoint: to fewer ranks, to more, and to another mesh.
    resume: Literal["checkpoint", "universal", "grown", "reshaped"] | None = None
    #: What the loop does beyond forward, backward and step. Each turns on the feature of that name.
    loop_options: tuple[str, ...] = ()
    #: Two pipeline stages.
    pipeline: bool = False

    @property
    def compiles(self) -> bool:
        return self.compiler is not None

    @property
    def model_options(self) -> tuple[str, ...]:
        return getattr(self.model, "options", ())

    def has(self, *options: str) -> bool:
        """Whether the loop or the model has any of these."""
        return any(one in self.loop_options or one in self.model_options for one in options)

    @property
    def mesh(self) -> Mesh:
        sizes = {"expert": self.experts.size if self.experts else 0, "tensor": self.tensor_ranks}
        sizes |= {"pipeline": 2 if self.pipeline else 0, "sequence": self.sequence.size if self.sequence else 0}
        return Mesh({axis: size for axis, size in sizes.items() if size})

    @property
    def swaps(self) -> bool:
        return "nvme" in (self.offload_optimizer, self.offload_parameters)


class Segment(Data):
    """The steps that one set of ranks takes. A training that resumes has two."""

    #: The state is read after each step from `first` to `last`, of which 0 is the start.
    first: int
    last: int
    #: How many more ranks it has than the scenario.
    extra_ranks: int = 0
    #: What it runs, where its mesh is not the scenario's.
    training: Training | None = None

    @property
    def steps(self) -> range:
        return range(self.first, self.last + 1)
