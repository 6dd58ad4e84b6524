"""Imports DeepSpeed for a device."""

import sys

from dsparity.devices import emulated, native_calls
from dsparity.devices.emulated import accelerator, deepcompile
from dsparity.processes.process import pause
from dsparity.schemas.scenario import Device
from dsparity.versions import loading
from dsparity.versions.tree import Tree


def load_deepspeed(tree: Tree, device: Device) -> None:
    is_new = "deepspeed" not in sys.modules
    if device == "emulated":
        emulated.install()
    loading.load(tree, device, pause, accelerator.select if device == "emulated" else lambda: None)
    if is_new and device == "emulated":
        deepcompile.install(tree.package)
        native_calls.report()
