"""`make cuda-ops`: builds the native ops that scenarios use on CUDA, as a rank would, on a machine with no GPU.

It needs a CUDA build of torch and nvcc. Usage: python -m trials.ops [RELEASE [OP...]]
"""

import os
import sys
import time
from types import SimpleNamespace
from typing import Any

from dsparity.processes.job import Process
from dsparity.processes.process import pause
from dsparity.runner.blame import blame
from dsparity.runner.launcher import open_launcher
from dsparity.schemas.settings import Settings
from dsparity.versions import specs
from dsparity.versions.tree import Tree

OPS = ("CPUAdam", "CPULion", "FusedAdam", "FusedLion", "PinMemory", "AsyncIO", "Quantizer", "DeepCompile")
_SECONDS = 600.0


def main(release: str = "HEAD", *ops: str) -> int:
    tree, failed = specs.resolve(release, "releases"), False
    with open_launcher(Settings(device="cpu")) as launcher:
        if launcher.stack.cuda is None:
            sys.exit(f"torch {launcher.stack.torch} is no CUDA build")
        for op in ops or OPS:
            payload: Any = {"tree": tree.model_dump(mode="json"), "op": op}
            start = time.monotonic()
            outcome = launcher.parent.run([Process(name=op, entry="trials.ops:build", payload=payload)], _SECONDS)
            result = f"built and loaded in {time.monotonic() - start:.0f} s"
            if outcome.failure:
                stop, failed = blame(outcome.failure), True
                result = f"{stop.reason}\n{outcome.failure.detail[-3000:]}"
            print(f"{tree.revision.version} {op}: {result}", flush=True)
    return int(failed)


def build(payload: dict[str, Any]) -> None:
    """A job's entry."""
    import torch

    from dsparity.versions import loading

    # DeepSpeed and torch ask which GPU to build for, and older releases ask on import.
    major, minor = map(int, os.environ.get("TORCH_CUDA_ARCH_LIST", "9.0").split("."))
    vars(torch.cuda).update(
        get_device_capability=lambda *_: (major, minor),
        get_device_properties=lambda *_: SimpleNamespace(major=major, minor=minor),
        get_arch_list=lambda: [f"sm_{major}{minor}"],
    )
    loading.load(Tree.model_validate(payload["tree"]), "cuda", pause)
    from deepspeed.accelerator import get_accelerator

    builder = get_accelerator().create_op_builder(f"{payload['op']}Builder")
    # Told that there is none, older releases would leave their CUDA sources out.
    vars(torch.cuda).update(is_available=lambda: True, device_count=lambda: 1)
    builder.load()


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # ranks work in other folders, and import this file
    sys.exit(main(*sys.argv[1:]))
