"""A scenario: everything that decides what runs."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from dsparity.schemas.base import Data
from dsparity.schemas.training import Training

Device = Literal["cpu", "emulated", "cuda"]
Suite = Literal["quick", "standard", "full"]

#: Fields with keys of their own choice, among which one that is off differs from one that is left out.
_FREE_FORM = ("settings", "params", "arguments", "config")


class Sandbox(Data):
    """Keeps the user's files safe from their script."""

    #: The working directory.
    folder: str
    #: The script's folder and its arguments, any of which may be a path that it writes.
    words: tuple[str, ...] = ()
    #: False has it work in copies even where the kernel offers an overlay.
    overlay: bool = True


class Probe(Data):
    """A part of DeepSpeed exercised without training, by a class that brings its own reference."""

    kind: Literal["probe"] = "probe"
    #: `module:Class` under `dsparity.training.probes`.
    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    compiles: bool = False
    #: False for a program that runs once, and so has no step to be timed or metered.
    has_steps: bool = Field(default=True, exclude=True)
    #: A record says that there was one among its accommodations.
    sandbox: Sandbox | None = Field(default=None, exclude=True)


Workload = Annotated[Training | Probe, Field(discriminator="kind")]


class Scenario(Data):
    """One equivalence check. An id never changes meaning: a changed workload gets a new id."""

    id: str = Field(pattern=r"^[a-z]+/[a-z0-9][a-z0-9-]*$")
    description: str
    workload: Workload
    #: Those that its workload was first made of, if any.
    traits: tuple[str, ...] = ()
    #: The run that DeepSpeed's own tests compare with, where that is not plain PyTorch.
    counterpart: Training | None = None
    #: None follows `--ranks`.
    ranks: int | None = Field(default=None, ge=1)
    #: What it leaves out of the run that it stands for. Faults count as ever, but a pass becomes `unjudged`.
    caveat: str | None = None
    #: A glob over the text of an exception with which DeepSpeed may refuse it. If it trains, it must train rightly.
    refusal: str | None = None
    quick: bool = False
    #: Others run every line that it runs, and show every defect that it shows.
    redundant: bool = False
    #: It needs CUDA's kernels, or a GPU's speed.
    cuda_only: bool = False
    #: It needs only the branches that DeepSpeed takes on a GPU, so without one it runs on the emulated device.
    gpu_branches: bool = False
    #: Too big to start and step in seconds.
    large: bool = False
    #: What its record should tell the user, whatever the status.
    notes: tuple[str, ...] = ()

    def fitted_to(self, target: Any) -> "Scenario":
        """What runs on that `runner.launcher.Target`. A user's config depends on the DeepSpeed and the device."""
        return self

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def suite(self) -> Suite:
        """The smallest suite that holds this scenario."""
        if self.quick:
            return "quick"
        return "full" if self.is_slow or self.redundant else "standard"

    @property
    def has_steps(self) -> bool:
        return isinstance(self.workload, Training) or self.workload.has_steps

    @property
    def is_slow(self) -> bool:
        """Whether it compiles or swaps to NVMe."""
        return self.workload.compiles or (isinstance(self.workload, Training) and self.workload.swaps)

    @property
    def fingerprint(self) -> str:
        """Changes with what is run, and with whether that may pass."""
        defining = self.model_dump(mode="json", include={"workload", "counterpart", "ranks"})
        return fingerprint_of(defining | {"caveat": bool(self.caveat)})


def fingerprint_of(fields: Mapping[str, JsonValue]) -> str:
    """It stays the same when a type gains a field that is off by default."""
    return hashlib.sha256(json.dumps(_set_fields(fields), sort_keys=True).encode()).hexdigest()[:12]


def _set_fields(fields: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {
        name: _set_fields(value) if isinstance(value, dict) and name not in _FREE_FORM else value
        for name, value in fields.items()
        if value
    }
