"""A training: a model, a recipe and a loop."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from dsparity.records.base import Data
from dsparity.records.models import Blocks, Llama, Mlp
from dsparity.records.user_models import UserModel

Dtype = Literal["fp32", "bf16", "fp16"]
Offload = Literal["cpu", "nvme"]
#: The two halves of a training that resumes.
Leg = Literal["save", "load"]
Model = Mlp | Llama | Blocks | UserModel

#: What a training loop may do beyond forward, backward and step. catalogue/traits.py says what each is.
Habit = Literal[
    "groups", "accumulation-by-hand", "no-sync", "unmanaged-accumulation", "coalesced-reduction", "own-averaging",
    "direct-backward", "two-backwards", "two-forwards", "no-grad-forward", "evaluation", "zero-grad", "empty-cache",
    "offload-states", "rewrite-weights", "read-gradients", "edit-gradients", "export",
]  # fmt: skip

_NEED_ZERO = {"export", "offload-states", "rewrite-weights", "coalesced-reduction"}

#: The gradients that `edit-gradients` changes, and what it multiplies each by.
EDITED = {"blocks.0.up.weight": 2.0, "blocks.5.down.weight": -0.5}


class Precision(Data):
    """The dtypes of a training recipe."""

    #: The working weights, which the forward pass reads.
    weights: Dtype = "fp32"
    autocast: Dtype | None = None
    masters: Dtype = "fp32"
    moments: Dtype = "fp32"
    #: `communication_data_type` and `grad_accum_dtype`. None leaves each to DeepSpeed.
    wire: Dtype | None = None
    accumulation: Dtype | None = None
    #: Where a dynamic loss scale starts, as a power of two.
    loss_scale_power: int = 0

    @property
    def compute(self) -> Dtype:
        return self.autocast or self.weights


class Optimizer(Data):
    """No default here is DeepSpeed's or torch's, so a value that is ignored shows."""

    #: `adam` adds the weight decay to the gradient. `sgd` takes the first beta as its momentum.
    rule: Literal["adamw", "adam", "sgd", "lion"] = "adamw"
    #: `deepspeed` builds it from the config; `torch` passes in one from `torch.optim`.
    source: Literal["deepspeed", "torch"] = "deepspeed"
    lr: float = 2e-3
    betas: tuple[float, float] = (0.875, 0.95)
    eps: float = 1e-7
    weight_decay: float = 0.1

    @property
    def arguments(self) -> dict[str, Any]:
        """For the optimizer's constructor."""
        own: dict[str, dict[str, Any]] = {"sgd": {"momentum": self.betas[0]}, "lion": {"betas": self.betas}}
        return {
            "lr": self.lr,
            **own.get(self.rule, {"betas": self.betas, "eps": self.eps}),
            "weight_decay": self.weight_decay,
        }

    @property
    def moments(self) -> tuple[str, ...]:
        """The keys of its state for a tensor."""
        own = {"sgd": ("momentum_buffer",) if self.betas[0] else (), "lion": ("exp_avg",)}
        return own.get(self.rule, ("exp_avg", "exp_avg_sq"))


class Schedule(Data):
    """A learning-rate schedule, as the config's `scheduler` section has it. `StepLR` is torch's, passed in."""

    type: Literal["WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest", "StepLR"]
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


class Training(Data):
    """A model trained for some steps."""

    kind: Literal["training"] = "training"
    model: Annotated[Model, Field(discriminator="kind")]
    #: `ddp` is plain PyTorch, where the ranks of a sequence or a pipeline each take the whole of its batch.
    engine: Literal["deepspeed", "ddp"] = "deepspeed"
    stage: int = Field(default=0, ge=0, le=3)
    precision: Precision = Precision()
    optimizer: Optimizer = Optimizer()
    zero_init: bool = False
    offload_optimizer: Offload | None = None
    offload_parameters: Offload | None = None
    compiler: Literal["torch", "deepcompile"] | None = None
    deepcompile_offload: Literal["offload_opt_states", "offload_parameters", "offload_activation"] | None = None
    sequence: SequenceParallel | None = None
    steps: int = Field(default=5, ge=1)
    accumulation: int = Field(default=1, ge=1)
    #: The largest norm of all gradients together. 0 is no clipping.
    clipping: float = Field(default=0.0, ge=0)
    schedule: Schedule | None = None
    #: More of DeepSpeed's config, by dotted key. None of it may change the result, unless `lossy` says so.
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    #: Why no sound bound exists. The numbers are then recorded, and the status is at best `unjudged`.
    lossy: str | None = None
    #: Half-way, save a checkpoint and go on from it in fresh processes. `universal` changes the number of ranks.
    resume: Literal["checkpoint", "universal"] | None = None
    habits: tuple[Habit, ...] = ()
    #: Two pipeline stages.
    pipeline: bool = False

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.stage != 3 and "nvme" in (self.offload_optimizer, self.offload_parameters):
            raise ValueError(f"NVMe offload needs ZeRO stage 3, not stage {self.stage}")
        if self.stage != 3 and (self.offload_parameters or self.zero_init):
            raise ValueError(f"parameter offload and zero.Init need ZeRO stage 3, not stage {self.stage}")
        if self.stage == 0 and self.offload_optimizer:
            raise ValueError("optimizer offload needs ZeRO stage 1, 2 or 3")
        if self.stage == 0 and (self.resume == "universal" or _NEED_ZERO.intersection(self.habits)):
            raise ValueError("universal checkpoints, exports and moving or rewriting state need ZeRO stage 1, 2 or 3")
        if self.stage == 0 and self.precision.accumulation not in (None, self.precision.weights):
            raise ValueError("accumulating in another dtype than the weights' needs ZeRO stage 1, 2 or 3")
        return self

    @property
    def sequence_ranks(self) -> int:
        return self.sequence.size if self.sequence else 1

    @property
    def replica_ranks(self) -> int:
        """How many ranks share one batch."""
        return 2 if self.pipeline else self.sequence_ranks

    @property
    def compiles(self) -> bool:
        return self.compiler is not None

    @property
    def runs_zero_passes(self) -> bool:
        """Whether DeepCompile takes over ZeRO's communication. AutoSP is a DeepCompile pass that does not."""
        return self.compiler == "deepcompile" and self.sequence is None

    @property
    def swaps(self) -> bool:
        return "nvme" in (self.offload_optimizer, self.offload_parameters)

    def snapshots(self, leg: Leg | None = None) -> range:
        """The steps after which a job reads the state, of which 0 is the start."""
        half = (self.steps + 1) // 2
        return range(half + 1 if leg == "load" else 0, (half if leg == "save" else self.steps) + 1)

    def plain(self) -> "Training":
        """The same training under DistributedDataParallel, with autocast for a 16-bit recipe."""
        compute = self.precision.compute
        return Training(
            model=self.model,
            engine="ddp",
            precision=Precision(
                autocast=None if compute == "fp32" else compute, loss_scale_power=self.precision.loss_scale_power
            ),
            optimizer=self.optimizer.but(source="torch"),
            steps=self.steps,
            accumulation=self.accumulation,
            clipping=self.clipping,
            schedule=self.schedule,
            habits=("groups",) if "groups" in self.habits else (),
            pipeline=self.pipeline,
            sequence=self.sequence,
        )
