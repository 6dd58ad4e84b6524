"""Settings that make a process's numbers repeatable."""

import os

import torch

from dsparity.runner.launch import Launch


def configure(launch: Launch) -> None:
    torch.set_num_threads(launch.threads)
    torch.manual_seed(launch.seed)
    torch.set_float32_matmul_precision("highest")  # no TF32
    torch.backends.cudnn.allow_tf32 = False
    # Deterministic kernels are slower, and Inductor compiles differently under them.
    if launch.phases in (("judge",), ("trace",)) and not launch.workload.compiles:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True, warn_only=True)
        # Filling `torch.empty` with NaN would change what DeepSpeed's padding holds.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
