"""Chooses where ranks run, and gives each its environment."""

import os
import re
import sysconfig
from pathlib import Path

from dsparity.schemas.errors import UsageError
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Device
from dsparity.storage.files import cache_dir, shell_safe

# What an outer launcher or a debugging session may have set, and would mislead our ranks.
_INHERITED = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|CROSS_)?(RANK|WORLD_SIZE|SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*|NCCL_DEBUG.*|NCCL_HOSTID"
    r"|DS_ACCELERATOR"
)


def choose(device: Device | None, ranks: int, gpus: int) -> Placement:
    """NCCL with a GPU for each rank; NCCL with shared GPUs where there are too few; gloo where there is none."""
    if device == "cuda" and gpus == 0:
        raise UsageError("--device cuda was asked for, but torch sees no GPU")
    if device == "emulated":
        return Placement(device="emulated", backend="emulated", ranks=ranks)
    if device == "cpu" or gpus == 0:
        return Placement(device="cpu", backend="gloo", ranks=ranks)
    return Placement(device="cuda", backend="nccl", ranks=ranks, shared_gpu=ranks > gpus)


def parent_environment(python: Path | None = None) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
    if own_gpus():
        # torch cannot count MIG instances through NVML, and would start CUDA to do it. A process gets one of them.
        env["CUDA_VISIBLE_DEVICES"] = "0"
    return env | {
        "DSPARITY_CACHE": str(shell_safe(cache_dir("scratch").parent)),  # absolute, since ranks work in other folders
        "TMPDIR": str(shell_safe(Path(env.get("TMPDIR") or "/tmp").absolute())),
        # ninja is installed beside this Python, whose environment need not be activated.
        "PATH": os.pathsep.join(
            [*([str(python.parent)] if python else []), sysconfig.get_path("scripts"), env.get("PATH", os.defpath)]
        ),
        # A thread pool or a CUDA context in the parent would not survive the fork.
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "HF_HUB_OFFLINE": "1",
    }


def own_gpus() -> dict[str, str]:
    """For a process that uses CUDA: the user's choice of GPUs, where the warm parent could not be told it."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return {"CUDA_VISIBLE_DEVICES": visible} if visible.startswith("MIG-") else {}


def rotated_gpus(gpus: int, first: int) -> dict[str, str]:
    """The visible GPUs, starting with another one, so that jobs side by side each have their own."""
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))).split(",")[:gpus]
    first %= gpus
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible[first:] + visible[:first])} if first else {}


def rank_environment(placement: Placement, rank: int, gpus: int, seat: int | None = None) -> dict[str, str]:
    """`seat` is the rank's place among those on its host, where they are not all on one."""
    per_node = placement.ranks // placement.nodes
    local_rank = rank if seat is None else seat
    env = {"RANK": str(rank), "WORLD_SIZE": str(placement.ranks), "LOCAL_SIZE": str(per_node)}
    # DeepSpeed insists on these two, though the process group is made without them.
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    if placement.nodes == 1:
        env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if placement.device != "cuda":
        return env | {"LOCAL_RANK": str(local_rank), "CUDA_VISIBLE_DEVICES": ""}
    if placement.shared_gpu:
        # NCCL refuses two ranks on one GPU of one host, so each rank claims a host of its own.
        # Between hosts it would then prefer RDMA or NVLink, where the machine has them.
        env |= {"NCCL_HOSTID": f"dsparity-rank-{rank}", "NCCL_NET": "Socket", "NCCL_MNNVL_ENABLE": "0"}
    return env | own_gpus() | {"LOCAL_RANK": str(local_rank % gpus)}
