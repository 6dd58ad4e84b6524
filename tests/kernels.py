"""Warm parents that are offered less by the kernel than the tests are. Each entry is that of a branch."""

import ctypes
import errno
import platform
import struct

from dsparity.processes.sandbox import kernel

_UNSHARE, _LANDLOCK = {"x86_64": 272, "aarch64": 97}[platform.machine()], 444
_SYS_ADMIN = 21
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2


def as_it_is(_payload):
    pass


def unprivileged(_payload):
    """It may mount only in a user namespace."""
    header, sets = struct.pack("=Ii", 0x20080522, 0), ctypes.create_string_buffer(24)
    kernel.call("capget", header, ctypes.addressof(sets))
    effective, *rest = struct.unpack("=6I", sets.raw)
    kernel.call("capset", header, struct.pack("=6I", effective & ~(1 << _SYS_ADMIN), *rest))


def docker(_payload):
    """Docker's default profile refuses namespaces."""
    _refuse(_UNSHARE)


def bare(_payload):
    _refuse(_UNSHARE)
    _refuse(_LANDLOCK)


def _refuse(number):
    load_number, if_equal, answer = (0x20, 0, 0, 0), (0x15, 0, 1, number), 0x06
    steps = [load_number, if_equal, (answer, 0, 0, 0x50000 | errno.EPERM), (answer, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    kernel.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    kernel.call("prctl", _PR_SET_SECCOMP, _FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)
