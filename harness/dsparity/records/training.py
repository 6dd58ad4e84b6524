"""A training: a model, a recipe and a loop."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from dsparity.records.base import Data
from dsparity.records.models import Llama, Mlp
from dsparity.records.user_models import UserModel

Dtype = Literal["fp32", "bf16", "fp16"]
Offload = Literal["cpu", "nvme"]
Model = Mlp | Llama | UserModel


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
    #: `ddp` is plain PyTorch, where the ranks of a sequence-parallel group each take the whole of its batch.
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

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.stage != 3 and "nvme" in (self.offload_optimizer, self.offload_parameters):
            raise ValueError(f"NVMe offload needs ZeRO stage 3, not stage {self.stage}")
        if self.stage != 3 and (self.offload_parameters or self.zero_init):
            raise ValueError(f"parameter offload and zero.Init need ZeRO stage 3, not stage {self.stage}")
        if self.stage == 0 and self.offload_optimizer:
            raise ValueError("optimizer offload needs ZeRO stage 1, 2 or 3")
        return self

    @property
    def sequence_ranks(self) -> int:
        """How many ranks share one batch."""
        return self.sequence.size if self.sequence else 1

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
            sequence=self.sequence,
        )
