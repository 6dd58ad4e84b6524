"""A scenario: everything that decides what runs."""

import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from dsparity.records.base import Data

Device = Literal["cpu", "cuda"]
Dtype = Literal["fp32", "bf16", "fp16"]
Suite = Literal["quick", "standard", "full"]
Offload = Literal["cpu", "nvme"]


class Mlp(Data):
    """A classifier of GELU layers under cross-entropy."""

    kind: Literal["mlp"] = "mlp"
    inputs: int = 32
    width: int = 64
    depth: int = 5
    classes: int = 16
    batch: int = 16


class Llama(Data):
    """A `transformers` Llama under its causal loss."""

    kind: Literal["llama"] = "llama"
    vocabulary: int = 256
    hidden: int = 64
    intermediate: int = 128
    layers: int = 2
    heads: int = 4
    kv_heads: int = 4
    batch: int = 2
    length: int = 32
    #: The share of labels ignored at the start of each row, as a prompt's are.
    masked: float = 0.0


class Precision(Data):
    """The dtypes of a training recipe."""

    #: The working weights, which the forward pass reads.
    weights: Dtype = "fp32"
    autocast: Dtype | None = None
    masters: Dtype = "fp32"
    moments: Dtype = "fp32"
    #: Where a dynamic loss scale starts, as a power of two.
    loss_scale_power: int = 0

    @property
    def compute(self) -> Dtype:
        return self.autocast or self.weights


class AdamW(Data):
    """The optimizer. No value is a default of DeepSpeed's or torch's, so an ignored one shows."""

    #: `deepspeed` builds it from the config; `torch` passes in a `torch.optim.AdamW`.
    source: Literal["deepspeed", "torch"] = "deepspeed"
    lr: float = 2e-3
    betas: tuple[float, float] = (0.875, 0.95)
    eps: float = 1e-7
    weight_decay: float = 0.1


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
    model: Annotated[Mlp | Llama, Field(discriminator="kind")]
    #: `ddp` is plain PyTorch, where the ranks of a sequence-parallel group each take the whole of its batch.
    engine: Literal["deepspeed", "ddp"] = "deepspeed"
    stage: int = Field(default=0, ge=0, le=3)
    precision: Precision = Precision()
    optimizer: AdamW = AdamW()
    zero_init: bool = False
    offload_optimizer: Offload | None = None
    offload_parameters: Offload | None = None
    compiler: Literal["torch", "deepcompile"] | None = None
    deepcompile_offload: Literal["offload_opt_states", "offload_parameters", "offload_activation"] | None = None
    sequence: SequenceParallel | None = None
    steps: int = Field(default=5, ge=1)
    accumulation: int = Field(default=1, ge=1)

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
            sequence=self.sequence,
        )


class Probe(Data):
    """A part of DeepSpeed exercised without training, by a class that brings its own reference."""

    kind: Literal["probe"] = "probe"
    #: `module:Class` under `dsparity.workloads`.
    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    compiles: bool = False


Workload = Annotated[Training | Probe, Field(discriminator="kind")]


class Scenario(Data):
    """One equivalence check. An id never changes meaning: a changed workload gets a new id."""

    id: str = Field(pattern=r"^[a-z]+/[a-z0-9][a-z0-9-]*$")
    description: str
    workload: Workload
    #: The run that DeepSpeed's own tests compare with, where that is not plain PyTorch.
    counterpart: Training | None = None
    #: None follows `--ranks`.
    ranks: int | None = Field(default=None, ge=1)
    quick: bool = False
    cuda_only: bool = False
    #: Too big to start and step in seconds.
    large: bool = False

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def suite(self) -> Suite:
        """The smallest suite that holds this scenario."""
        if self.quick:
            return "quick"
        swaps = isinstance(self.workload, Training) and self.workload.swaps
        return "full" if self.workload.compiles or swaps else "standard"

    @property
    def fingerprint(self) -> str:
        """Changes when the definition does, but not when a type gains a field that is off by default."""
        text = self.model_dump_json(include={"workload", "counterpart", "ranks"})
        fields = json.loads(text, object_hook=lambda fields: {key: value for key, value in fields.items() if value})
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]
