"""What the meters read. A figure that was not measured is None, never 0."""

from typing import Literal

from pydantic import Field

from dsparity.schemas.base import Data

Operation = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "gather", "scatter",
    "send", "recv", "barrier",
]  # fmt: skip


class Flow(Data):
    """One rank's collectives of one operation and dtype in one step."""

    operation: Operation
    dtype: str
    calls: int
    elements: int
    payload_bytes: int
    wire_bytes: int


class Traffic(Data):
    """One step's flows, as the proofs of the path ask about them."""

    flows: tuple[Flow, ...]
    ranks: int
    #: How many of the model's elements get a dense gradient.
    gradient_elements: int

    def elements(self, *operations: str, dtype: str | None = None) -> int:
        return sum(one.elements for one in self.flows if one.operation in operations and dtype in (None, one.dtype))

    def reduced(self, dtype: str | None = None) -> int:
        return self.elements("all_reduce", "reduce_scatter", "reduce", dtype=dtype)

    def __str__(self) -> str:
        return "; ".join(f"{one.operation} of {one.elements:,} {one.dtype}" for one in self.flows) or "no collective"


class Memory(Data):
    """One rank's peaks."""

    gpu_bytes: int | None = None
    #: Which of NVML's figures `gpu_bytes` is, or why there is none.
    gpu_note: str
    host_bytes: int
    tensor_bytes: int | None = None
    reserved_bytes: int | None = None


class Footprint(Data):
    """What one rank of a training holds in a steady step. The fields are those of `Metrics`."""

    state_bytes: int | None
    gathered_share: float | None
    growth_bytes: int


class Effort(Data):
    """What one rank of a training does in a steady step. The fields are those of `Metrics`."""

    python_calls: int
    step_work: int | None = None
    work: dict[str, int] = Field(default_factory=dict)
    device_seconds: float | None = None


class Metrics(Data):
    """All of a scenario's numbers. docs/meters.md defines each."""

    max_diff: float | None = None
    max_diffs: dict[str, float] = Field(default_factory=dict)
    counterpart_max_diff: float | None = None
    counterpart_max_diffs: dict[str, float] = Field(default_factory=dict)
    #: The counterpart's loss, where this run's differs from it most.
    counterpart_loss: float | None = None

    step_seconds: float | None = None
    #: One tuple of step times for each launch.
    step_samples: tuple[tuple[float, ...], ...] = ()
    plain_step_seconds: float | None = None
    step_ratio: float | None = None
    compile_seconds: float | None = None
    recompiles: int | None = None
    #: Python and C functions called in one step. It follows DeepSpeed's overhead without any noise.
    python_calls: int | None = None
    #: The host's work in one step, in microseconds of a nominal core; and the counts behind it, with a GPU's kernels.
    step_work: int | None = None
    work: dict[str, int] = Field(default_factory=dict)
    device_seconds: float | None = None

    traffic_bytes: int | None = None
    traffic_calls: int | None = None
    traffic: tuple[Flow, ...] = ()
    traffic_source: Literal["nccl-log", "dispatcher"] | None = None
    #: Elements moved in one step, over what ZeRO and Ulysses should take.
    traffic_over_law: float | None = None
    all_to_all_over_law: float | None = None

    gpu_bytes: int | None = None
    gpu_note: str | None = None
    host_bytes: int | None = None
    tensor_bytes: int | None = None
    reserved_bytes: int | None = None
    #: Tensor bytes that are alive when a backward pass has ended: weights, gradients and optimizer state.
    state_bytes: int | None = None
    state_bytes_per_parameter: float | None = None
    state_over_law: float | None = None
    #: At stage 3, the largest share of the parameters that is gathered at once.
    gathered_share: float | None = None
    #: How much the live tensors grow from one step to the next.
    growth_bytes: int | None = None

    #: How many lines of DeepSpeed its judged runs ran, where they were traced.
    lines_run: int | None = None

    #: Figures that only some families have, such as a pass's time.
    extra: dict[str, float] = Field(default_factory=dict)
