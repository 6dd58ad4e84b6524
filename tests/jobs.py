"""Entries for the processes that the tests of `dsparity.ranks` start."""

import os
import subprocess
import sys
import time
from pathlib import Path

from dsparity.ranks.process import pause

touched = []


def nothing():
    pass


def touch(payload):
    touched.append(payload)
    return touched


def fail(payload):
    raise ValueError(payload)


def die(number):
    os.kill(os.getpid(), number)


def leave_quietly(_payload):
    os._exit(0)


def sleep_with_a_child(pid_file):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(pid_file).write_text(f"{os.getpid()} {child.pid}")
    time.sleep(600)


def build_slowly(seconds):
    with pause("building an op"):
        time.sleep(seconds)
    return "built"
