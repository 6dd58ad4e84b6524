"""Has the kernel refuse every write outside some folders. This needs no privilege, and Docker allows it."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from dsparity.processes.sandbox import kernel

#: The numbers of Landlock's calls are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
#: Linux 6.2's. An earlier one lets a process truncate any file.
_LEAST_VERSION = 3
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
#: Bits 4 to 13 remove, make and move the entries of a folder.
_ANY_CHANGE = _WRITE_FILE | _TRUNCATE | sum(1 << bit for bit in range(4, 14))


def is_offered() -> bool:
    try:
        return kernel.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) >= _LEAST_VERSION
    except OSError:
        return False


def restrict(writable: Iterable[Path]) -> None:
    """For this process and all that it starts. Devices and /proc's files stay open to writing, as CUDA needs."""
    rights = dict.fromkeys(writable, _ANY_CHANGE) | dict.fromkeys(map(Path, ("/dev", "/proc")), _WRITE_FILE | _TRUNCATE)
    rules = kernel.call("syscall", _CREATE_RULESET, struct.pack("=Q", _ANY_CHANGE), 8, 0)
    for folder, allowed in rights.items():
        handle = os.open(folder, os.O_PATH)
        kernel.call("syscall", _ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    kernel.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    kernel.call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)
