"""Checks of the host: its tools, memory limits and disk."""

import ctypes
import mmap
import os
import resource
import shutil
import subprocess
from pathlib import Path

from dsparity.doctor.checkup import GIB, Check, size
from dsparity.records.errors import Unequipped, UsageError
from dsparity.records.files import cache_dir
from dsparity.subject import toolchain

_LOCKED_BYTES = GIB // 4


def compiler() -> Check:
    try:
        command = toolchain.require_compiler()
    except Unequipped as lack:
        return lacking("compiler", lack)
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False)
    if done.returncode != 0 or not done.stdout:
        mend = "set CXX to a working C++ compiler, or unset it"
        return Check(name="compiler", status="error", found=f"`{command[0]} --version` failed", mend=mend)
    return Check(name="compiler", status="ok", found=done.stdout.splitlines()[0])


def libaio() -> Check:
    try:
        toolchain.require_libaio()
    except Unequipped as lack:
        return lacking("libaio", lack)
    try:
        return asynchronous_io(ctypes.CDLL("libaio.so"))
    except (OSError, AttributeError):  # it lies where only LDFLAGS finds it, or is too old for the call
        return Check(name="libaio", status="ok", found="a program that uses it links")


def asynchronous_io(library: ctypes.CDLL) -> Check:
    """Make the calls that DeepSpeed makes. Where a seccomp profile refuses the wait, DeepSpeed spins for ever."""
    context, events = ctypes.c_void_p(), ctypes.create_string_buffer(64)
    nanosecond = (ctypes.c_long * 2)(0, 1)  # with no wait at all, libaio answers without asking the kernel
    call, answer = "io_setup", library.io_setup(1, ctypes.byref(context))
    if answer == 0:
        least, most = ctypes.c_long(0), ctypes.c_long(1)
        call, answer = "io_pgetevents", library.io_pgetevents(context, least, most, events, nanosecond, None)
        library.io_destroy(context)
    if answer == 0:
        return Check(name="libaio", status="ok", found="a program that uses it links, and the kernel takes its calls")
    return Check(
        name="libaio",
        status="warn",
        found=f"the kernel refuses {call} ({os.strerror(-answer)}), so NVMe offload will hang or crash",
        mend=f"allow {call} in the container's seccomp profile; outside one, raise fs.aio-max-nr",
    )


def git() -> Check:
    if found := shutil.which("git"):
        return Check(name="git", status="ok", found=found)
    found = "not found, so only the installed DeepSpeed or an unpacked sdist can be run"
    return Check(name="git", status="warn", found=found, mend="install it (apt install git)")


def lacking(name: str, lack: Unequipped) -> Check:
    """The toolchain's refusals read `what is missing: how to get it`."""
    found, _, mend = str(lack).rpartition(": ")
    return Check(name=name, status="warn", found=found or mend, mend=mend)


def shared_memory(free: int, uses_nccl: bool) -> Check:
    found = f"{size(free)} free in /dev/shm"
    if free >= GIB or not uses_nccl:  # gloo goes through sockets
        return Check(name="shared memory", status="ok", found=found)
    mend = "give Docker --shm-size 2g, or clear /dev/shm"
    return Check(name="shared memory", status="warn", found=f"{found}, which NCCL may exhaust", mend=mend)


def free_shared_memory() -> int:
    return shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0


def locked_memory() -> Check:
    """Tried, not read from the limit, which does not bind a process that has CAP_IPC_LOCK."""
    libc = ctypes.CDLL(None)
    with mmap.mmap(-1, _LOCKED_BYTES) as pages:
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        locked = libc.mlock(ctypes.c_void_p(address), ctypes.c_size_t(_LOCKED_BYTES)) == 0
    if locked:
        return Check(name="locked memory", status="ok", found=f"{size(_LOCKED_BYTES)} could be locked")
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    why = "" if limit == resource.RLIM_INFINITY else f" (the limit is {size(limit)})"
    return Check(
        name="locked memory",
        status="warn",
        found=f"{size(_LOCKED_BYTES)} could not be locked{why}; NVMe offload crashes without it, and InfiniBand fails",
        mend="run `ulimit -l unlimited`, or give Docker --ulimit memlock=-1",
    )


def cache() -> Check:
    try:
        folder = cache_dir("scratch")
    except UsageError as error:
        found, mend = str(error).partition("; set")[0], "set DSPARITY_CACHE to a folder that you can write"
        return Check(name="disk", status="error", found=found, mend=mend)
    if not os.access(folder, os.W_OK):
        return Check(name="disk", status="error", found=f"cannot write {folder}", mend="set DSPARITY_CACHE elsewhere")
    return disk(folder.parent, shutil.disk_usage(folder).free)


def disk(folder: Path, free: int) -> Check:
    found = f"{size(free)} free for the cache in {folder}"
    if free >= 10 * GIB:
        return Check(name="disk", status="ok", found=found)
    return Check(
        name="disk",
        status="warn" if free >= GIB else "error",
        found=f"{found}, which holds native ops, sources, snapshots and NVMe swap files",
        mend="free 10 GiB there, or set DSPARITY_CACHE to a larger disk",
    )
