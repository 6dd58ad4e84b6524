"""The module that asv.conf.json names. Importing it gives asv our repository, environment and publisher."""

import platform
import tempfile
from pathlib import Path

from asv.machine import Machine, MachineCollection

from dsparity.asv_plugin import environment, publisher, repository
from dsparity.history.series import machine_name
from dsparity.meters import host

__all__ = ["environment", "publisher", "repository", "setup"]


def setup() -> None:
    """Name the machine by its hardware, without asking, and without touching the user's own ~/.asv-machine.json."""
    hardware = host.hardware()
    name = machine_name(hardware)
    scratch = Path(environment.UNTIL_EXIT.enter_context(tempfile.TemporaryDirectory(prefix="dsparity-")))
    Machine.hardcoded_machine_name = name
    MachineCollection.get_machine_file_path = staticmethod(lambda: str(scratch / "machine.json"))
    facts = {
        "machine": name,
        "os": platform.system(),  # with the kernel's version, every update would start a new series
        "arch": hardware.arch,
        "cpu": hardware.cpu,
        "num_cpu": str(hardware.cores),
        "ram": f"{hardware.ram_gib}GiB",
    }
    MachineCollection.save(name, facts)
