"""Imports one tree as `deepspeed`, and fits its surroundings to this machine."""

import contextlib
import functools
import importlib.util
import multiprocessing.spawn
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dsparity.schemas.errors import HarnessError
from dsparity.schemas.scenario import Device
from dsparity.versions import cuda_toolkit, marks, native_ops
from dsparity.versions.tree import Tree


def load(tree: Tree, device: Device, pause: native_ops.Pause, choose: Callable[[], None] = lambda: None) -> None:
    """Import DeepSpeed from the tree. Does nothing in a process that has already done so.

    `choose` may give it an accelerator, once its package can be found and before that has been run.
    """
    if "deepspeed" not in sys.modules:
        os.environ["DS_ACCELERATOR"] = "cuda" if device == "emulated" else device
        if marks.predates_safe_loading(tree.package):
            os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
        native_ops.install(tree.package, pause)
        if device == "cuda":
            cuda_toolkit.complete()
        _import(tree, choose)
        _hand_on_to_spawned(tree, "cpu" if device == "emulated" else device)
        if device == "cpu":
            _accommodate_cpu()
    origin = Path(sys.modules["deepspeed"].__file__ or "")
    if origin.parent != tree.package:
        raise HarnessError(f"asked for the DeepSpeed in {tree.package}, but {origin} was imported")


def remember_cpu_info() -> None:
    """py-cpuinfo takes a second to answer, and DeepSpeed asks for each op that it loads."""
    import cpuinfo

    cpuinfo.get_cpu_info = functools.cache(cpuinfo.get_cpu_info)
    cpuinfo.get_cpu_info()


def _import(tree: Tree, choose: Callable[[], None]) -> None:
    # By location and not through sys.path, so that a checkout's top-level `op_builder` and `accelerator` stay
    # hidden, as they are in an installed DeepSpeed. A checkout reads its version from the working directory.
    spec = importlib.util.spec_from_file_location("deepspeed", tree.package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["deepspeed"] = importlib.util.module_from_spec(spec)
    with contextlib.chdir(tree.root):
        choose()
        spec.loader.exec_module(sys.modules["deepspeed"])


def _hand_on_to_spawned(tree: Tree, device: Device) -> None:
    """An optimizer's worker process would otherwise import whichever DeepSpeed is installed."""

    class Loading:
        def __reduce__(self) -> tuple[Any, ...]:
            return load, (tree, device, contextlib.nullcontext)

    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"deepspeed": Loading()}


def _accommodate_cpu() -> None:
    """The changes that `marks.accommodations` names."""
    from deepspeed.accelerator import get_accelerator

    accelerator = get_accelerator()
    create_op_builder = accelerator.create_op_builder

    def without_shared_memory(name: str) -> Any:
        return None if name == "ShareMemCommBuilder" else create_op_builder(name)

    accelerator.create_op_builder = without_shared_memory
    accelerator.is_fp16_supported = lambda: True
    dtypes = list(dict.fromkeys([*accelerator.supported_dtypes(), torch.float16]))
    accelerator.supported_dtypes = lambda: dtypes
