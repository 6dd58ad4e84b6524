"""The module that asv.conf.json names. Importing it gives asv our repository, environment and publisher."""

import platform
import tempfile
from pathlib import Path

from asv import util
from asv.machine import Machine, MachineCollection

from dsparity.asv_plugin import environment, gating, graphs, publisher, repository, upkeep
from dsparity.asv_plugin.orders import TrackOrder
from dsparity.meters import host
from dsparity.processes.leftovers import temporary_folder
from dsparity.storage.series import machine_name

__all__ = ["environment", "publisher", "repository", "setup"]


def setup() -> None:
    scratch = environment.UNTIL_EXIT.enter_context(temporary_folder())
    tempfile.tempdir = str(scratch)  # so that asv's own temporary files are swept after a kill
    util.write_json = upkeep.write_json
    environment.install()
    gating.install()
    graphs.install()
    _name_machine(scratch / "machine.json")


def _name_machine(file: Path) -> None:
    """By its hardware, without asking, and without touching the user's own ~/.asv-machine.json."""
    order = TrackOrder.received()
    hardware = order.launcher.hardware if order else host.hardware()
    name = machine_name(hardware)
    Machine.hardcoded_machine_name = name
    MachineCollection.get_machine_file_path = staticmethod(lambda: str(file))
    facts = {
        "machine": name,
        "os": platform.system(),  # with the kernel's version, every update would start a new series
        "arch": hardware.arch,
        "cpu": hardware.cpu,
        "num_cpu": str(hardware.cores),
        "ram": f"{hardware.ram_gib}GiB",
    }
    MachineCollection.save(name, facts)
