"""Settings that make a process's numbers repeatable."""

import hashlib
import os

import torch

from dsparity.meters import lending
from dsparity.rank.launch import Launch
from dsparity.storage.files import cache_dir


def configure(launch: Launch) -> None:
    torch.set_num_threads(launch.threads)
    torch.manual_seed(launch.seed)
    torch.set_float32_matmul_precision("highest")  # no TF32
    torch.backends.cudnn.allow_tf32 = False
    lending.enabled = "meter" in launch.phases
    if launch.workload.compiles:
        _configure_inductor(launch)
    # Deterministic kernels are slower, and Inductor compiles differently under them.
    if launch.phases in (("judge",), ("trace",)) and not launch.workload.compiles:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Filling `torch.empty` with NaN would change what DeepSpeed's padding holds.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def _configure_inductor(launch: Launch) -> None:
    """Kernels are cached by their source, and shared. Graphs are cached for one DeepSpeed, workload and rank.

    torch's key for a graph knows nothing of DeepSpeed's passes, so a shared entry could mask a changed one. A user's
    ranks do share their graphs, and a later launch finds those of whichever wrote last. So a resume takes rank 0's.
    """
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_dir("inductor"))
    os.environ["TRITON_CACHE_DIR"] = str(cache_dir("triton"))
    workload = hashlib.sha256(f"{launch.workload.model_dump_json()} {launch.placement.ranks}".encode()).hexdigest()
    owner = "0" if launch.segment and launch.segment.first else os.environ["RANK"]
    torch.compiler.config.cache_key_tag = f"{launch.tree.revision.digest}-{workload[:16]}-{owner}"
    torch._inductor.config.compile_threads = 1  # a pool of workers for each rank would outlast the job
