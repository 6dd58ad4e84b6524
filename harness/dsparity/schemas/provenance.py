"""What produced a record."""

from typing import Literal

from dsparity.schemas.base import Data
from dsparity.schemas.scenario import Device


class Revision(Data):
    """Which DeepSpeed."""

    version: str
    #: None for an installed DeepSpeed or a directory outside git.
    commit: str | None = None
    #: A hash of the Python sources, which tells uncommitted edits apart.
    digest: str
    #: The `--deepspeed` and `--repo` values that name it again.
    spec: str | None = None
    repo: str | None = None


class Hardware(Data):
    arch: str
    cpu: str
    cores: int
    ram_gib: int
    gpus: tuple[str, ...] = ()
    driver: str | None = None


class Stack(Data):
    python: str
    torch: str
    transformers: str
    cuda: str | None = None
    nccl: str | None = None


class Placement(Data):
    """Where a job's ranks run."""

    device: Device
    backend: Literal["gloo", "emulated", "nccl"]
    ranks: int
    nodes: int = 1
    #: True when ranks outnumber GPUs. Step time is then not typical of several GPUs.
    shared_gpu: bool = False

    @property
    def words(self) -> str:
        return "an emulated GPU" if self.device == "emulated" else f"{self.device} with {self.backend}"


class Provenance(Data):
    dsparity: str
    deepspeed: Revision
    hardware: Hardware
    stack: Stack
    placement: Placement
    seed: int
    #: The deadline of each job, in seconds.
    timeout: float | None = None
    #: Changes made to DeepSpeed's surroundings so that it runs here. None touches the arithmetic.
    accommodations: tuple[str, ...] = ()
