"""What the warm parents do before they fork ranks."""

import importlib
from typing import Any

import torch

from dsparity.ranks.process import pause
from dsparity.subject import loading
from dsparity.subject.tree import Tree


def import_torch() -> None:
    """Everything that does not depend on DeepSpeed's version. The reference and plain PyTorch fork from here."""
    for module in ("torch._inductor.compile_fx", "dsparity.runner.rank", "dsparity.runner.reference"):
        importlib.import_module(module)
    if not torch.cuda.is_available():  # asked through NVML, which is safe before a fork
        # Fills Dynamo's tables, which DeepSpeed's decorators would otherwise make every rank do.
        torch.compile(lambda: None, backend="eager")
    loading.remember_cpu_info()


def import_deepspeed(payload: dict[str, Any]) -> None:
    loading.load(Tree.model_validate(payload["tree"]), payload["device"], pause)
