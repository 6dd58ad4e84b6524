"""What the warm parents do before they fork ranks."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from dsparity.devices.loading import load_deepspeed
from dsparity.meters import lines
from dsparity.storage.files import cache_dir, shell_safe
from dsparity.versions import loading
from dsparity.versions.tree import Tree

#: What every engine imports as it is made, which is half of a small rank's time. A name that is stale only costs time.
_IMPORTED_BY_ENGINES = (
    "coverage",
    "dsparity.training.loops.engine",
    "deepspeed.comm.mori",
    "deepspeed.module_inject.auto_ep_config",
    "deepspeed.module_inject.auto_ep_layer",
    "deepspeed.runtime.determinism",
    "deepspeed.runtime.quantization.config",
    "deepspeed.runtime.zero.muon.muon_optimizer",
)


def import_torch() -> None:
    """Everything that does not depend on DeepSpeed's version. The reference and plain PyTorch fork from here."""
    with ThreadPoolExecutor(1) as beside:  # its thread has ended before anything forks
        asked = beside.submit(loading.remember_cpu_info)
        for module in (
            "torch._inductor.compile_fx",
            "dsparity.training.loops.ddp",
            "dsparity.rank.main",
            "dsparity.rank.reference",
        ):
            importlib.import_module(module)
        asked.result()
    cpp_extension.TORCH_LIB_PATH = str(shell_safe(Path(cpp_extension.TORCH_LIB_PATH)))
    if not torch.cuda.is_available():  # asked through NVML, which is safe before a fork
        # Fills Dynamo's tables, which DeepSpeed's decorators would otherwise make every rank do.
        torch.compile(lambda: None, backend="eager")


def import_deepspeed(payload: dict[str, Any]) -> None:
    tree = Tree.model_validate(payload["tree"])
    with _keeping_bytecode(tree):
        load_deepspeed(tree, payload["device"])
        if payload["device"] != "cuda":  # on a GPU some of these start CUDA
            may_have_tests = tree.revision.repo or (tree.root / "tests").is_dir()
            for module in (*_IMPORTED_BY_ENGINES, *(["dsparity.training.probes.upstream"] if may_have_tests else [])):
                with contextlib.suppress(Exception):  # a rank that needs it meets the same error
                    importlib.import_module(module)
    # Fills a table of every module's file, which a rank would fill on registering its first custom op.
    inspect.getmodule(inspect.currentframe(), "<no such file>")


@contextlib.contextmanager
def _keeping_bytecode(tree: Tree) -> Iterator[None]:
    """PYTHONDONTWRITEBYTECODE is there to keep a user's folders clean, and the cache is not one of them."""
    wish = sys.dont_write_bytecode
    sys.dont_write_bytecode = wish and not tree.root.resolve().is_relative_to(cache_dir("trees").resolve())
    try:
        yield
    finally:
        sys.dont_write_bytecode = wish


def trace_import(payload: dict[str, Any]) -> None:
    """The entry of a process that shows which lines the import runs."""
    tree = Tree.model_validate(payload["tree"])
    with lines.recording(tree.package, Path(payload["folder"])):
        import_deepspeed(payload)
