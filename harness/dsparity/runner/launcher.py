"""What is under test: an interpreter with its torch, on this machine, and a DeepSpeed that has been imported in it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import JsonValue

from dsparity.meters import host
from dsparity.processes import parent, placement
from dsparity.processes.cluster import Cluster
from dsparity.processes.job import Failure, Outcome, Process
from dsparity.processes.parent import WarmParent
from dsparity.schemas.base import Data
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.provenance import Hardware, Placement, Stack
from dsparity.schemas.scenario import Device
from dsparity.schemas.settings import Settings
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir
from dsparity.storage.series import Series, series_of
from dsparity.versions.tree import Tree

_IMPORT_SECONDS = 300.0
UNUSED_GPU = "this machine has a GPU that torch cannot use, so scenarios run on the CPU: see `dsparity doctor`"


class Launcher(Data):
    """Starts jobs from a warm parent that has imported torch, and knows the hardware and the software."""

    parent: WarmParent
    settings: Settings
    hardware: Hardware
    stack: Stack
    #: The GPUs that torch can use, which may be fewer than the machine has.
    gpus: tuple[str, ...]
    #: Whether one of them is in Exclusive-Process mode, in which it takes one process at a time.
    exclusive: bool = False

    @property
    def series(self) -> Series:
        return series_of(self.hardware, self.stack, self.place(), self.gpus, self.settings.seed)

    @property
    def emulates_at_need(self) -> bool:
        """Whether there is no GPU, and the user has left the choice of a device to us."""
        return self.settings.device is None and not self.gpus

    def place(self, ranks: int | None = None, cluster: Cluster | None = None) -> Placement:
        """Across the cluster's nodes, if there is one and the ranks fit them evenly."""
        local = placement.choose(self.settings.device, ranks or self.settings.ranks, len(self.gpus))
        return (cluster.spread(local, len(self.gpus)) if cluster else None) or local


class Target(Data):
    """One DeepSpeed, ready to run scenarios."""

    launcher: Launcher
    tree: Tree
    #: The parent that DeepSpeed's ranks fork from, or how the import failed.
    parent: WarmParent | Failure

    def with_settings(self, **changes: object) -> "Target":
        return self.replace(launcher=self.launcher.replace(settings=self.launcher.settings.replace(**changes)))


@contextlib.contextmanager
def open_launcher(settings: Settings, python: Path | None = None) -> Iterator[Launcher]:
    """`python` is another interpreter than this one. It needs dsparity's dependencies, but not dsparity."""
    with start_launcher(settings, python) as ready:
        yield ready()


@contextlib.contextmanager
def start_launcher(settings: Settings, python: Path | None = None) -> Iterator[Callable[[], Launcher]]:
    """Gives a function that waits for the launcher, so that the caller can work while torch is imported."""
    env = placement.parent_environment(python) | (
        {} if _may_use_a_gpu(settings.device) else {"CUDA_VISIBLE_DEVICES": ""}
    )
    with parent.start("dsparity.rank.warm_up:import_torch", env, python or sys.executable) as warm:
        yield lambda: _ready(warm, settings)


def _ready(warm: WarmParent, settings: Settings) -> Launcher:
    cache.tend()  # while it imports
    outcome = _probe(warm, settings.device)
    if outcome.failure:
        raise HarnessError(outcome.failure.shortage or f"cannot use torch: {outcome.failure.message}")
    found = outcome.values[0]
    assert isinstance(found, dict)
    launcher = Launcher.model_validate({"parent": warm, "settings": settings, "hardware": host.hardware(), **found})
    launcher.place()  # refuses a device that is not there
    if settings.device is None and not launcher.gpus and _is_meant_for_a_gpu(launcher.hardware):
        print(f"dsparity: {UNUSED_GPU}", file=sys.stderr, flush=True)
    return launcher


@contextlib.contextmanager
def open_target(launcher: Launcher, tree: Tree) -> Iterator[Target]:
    """Import the tree once, in a parent of its own. An import that fails is a result, and is kept in the target."""
    if tree.python:
        with (
            open_launcher(launcher.settings, tree.python) as own,
            open_target(own, tree.replace(python=None)) as target,
        ):
            yield target
        return
    device = launcher.place().device
    payload: JsonValue = {"tree": tree.model_dump(mode="json"), "device": device}
    timeout = max(launcher.settings.timeout, 60.0) if launcher.settings.timeout else _IMPORT_SECONDS
    cache.tend()
    with contextlib.ExitStack() as stack:
        for name in cache.COMPILED:
            stack.enter_context(leases.shared(cache_dir(name)))
        imported = stack.enter_context(contextlib.ExitStack())
        branch = imported.enter_context(
            launcher.parent.branch("dsparity.rank.warm_up:import_deepspeed", payload, timeout)
        )
        if device == "cuda" and isinstance(branch, WarmParent) and not _forks_with_cuda(branch):
            # Some versions start CUDA on import, which a fork does not survive. Their ranks import for themselves.
            imported.close()  # it holds the GPU
            branch = launcher.parent
        if isinstance(branch, WarmParent) and device == "cpu":
            _twins[branch.address] = stack.enter_context(_Twin())
            stack.callback(_twins.pop, branch.address)
        yield Target(launcher=launcher, tree=tree, parent=branch)


class _Twin(contextlib.ExitStack):
    """A target's DeepSpeed on the emulated device. It is imported when it is first needed, and ends with the target."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._parent: WarmParent | Failure | None = None

    def of(self, target: Target) -> Target:
        with self._lock:
            self._parent = self._parent or self.enter_context(open_target(target.launcher, target.tree)).parent
        return target.replace(parent=self._parent)


#: By the address of each target that this process has open.
_twins: dict[Path, _Twin] = {}


def emulating(target: Target) -> contextlib.AbstractContextManager[Target]:
    """The same DeepSpeed on the emulated device. It chooses its device on import, so that takes another parent."""
    wanted = target.with_settings(device="emulated")
    twin = _twins.get(target.parent.address) if isinstance(target.parent, WarmParent) else None
    return contextlib.nullcontext(twin.of(wanted)) if twin else open_target(wanted.launcher, wanted.tree)


def _may_use_a_gpu(device: Device | None) -> bool:
    return device in (None, "cuda")


def _probe(warm: WarmParent, device: Device | None) -> Outcome:
    env = placement.own_gpus() if _may_use_a_gpu(device) else {}
    return warm.run(
        [Process(name="the probe of torch", entry="dsparity.meters.host:software", env=env)], _IMPORT_SECONDS
    )


def _is_meant_for_a_gpu(hardware: Hardware) -> bool:
    """NVML may not answer where there is one, so the user's choice of a device counts too."""
    return bool(hardware.gpus) or os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1")


def _forks_with_cuda(branch: WarmParent) -> bool:
    outcome = _probe(branch, "cuda")
    return outcome.failure is None and isinstance(outcome.values[0], dict) and bool(outcome.values[0]["gpus"])
