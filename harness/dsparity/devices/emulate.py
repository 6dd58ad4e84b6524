"""`python -m dsparity.devices.emulate SCRIPT ARGS...` runs a script for GPUs on the emulated device, unchecked."""

import os
import runpy
import sys
import sysconfig

from dsparity.devices.loading import load_deepspeed
from dsparity.versions import tree

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # for ninja
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    load_deepspeed(tree.installed(), "emulated")
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
