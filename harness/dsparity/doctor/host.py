"""Checks of the host: its tools, memory limits and disk."""

import os
import shutil
import subprocess
from pathlib import Path

from dsparity.doctor.checkup import GIB, Check, size
from dsparity.schemas.errors import Unequipped, UsageError
from dsparity.storage.files import cache_dir
from dsparity.training.features.zero import swapping
from dsparity.versions import toolchain


def compiler() -> Check:
    try:
        command = toolchain.require_compiler()
    except Unequipped as lack:
        return lacking("compiler", lack)
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False)
    if done.returncode != 0 or not done.stdout:
        fix = "set CXX to a working C++ compiler, or unset it"
        return Check(name="compiler", status="error", found=f"`{command[0]} --version` failed", fix=fix)
    return Check(name="compiler", status="ok", found=done.stdout.splitlines()[0])


def libaio() -> Check:
    try:
        swapping.require_asynchronous_io()
    except Unequipped as lack:
        return lacking("libaio", lack)
    return Check(name="libaio", status="ok", found="a program that uses it links")


def git() -> Check:
    if found := shutil.which("git"):
        return Check(name="git", status="ok", found=found)
    found = "not found, so only the installed DeepSpeed or an unpacked sdist can be run"
    return Check(name="git", status="warn", found=found, fix="install it (apt install git)")


def lacking(name: str, lack: Unequipped) -> Check:
    """The toolchain's refusals read `what is missing: how to get it`."""
    found, _, fix = str(lack).rpartition(": ")
    return Check(name=name, status="warn", found=found or fix, fix=fix)


def shared_memory(free: int, uses_nccl: bool) -> Check:
    found = f"{size(free)} free in /dev/shm"
    if free >= GIB or not uses_nccl:  # gloo goes through sockets
        return Check(name="shared memory", status="ok", found=found)
    fix = "give Docker --shm-size 2g, or clear /dev/shm"
    return Check(name="shared memory", status="warn", found=f"{found}, which NCCL may exhaust", fix=fix)


def free_shared_memory() -> int:
    return shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0


def locked_memory() -> Check:
    try:
        swapping.require_locked_memory()
    except Unequipped as lack:
        return lacking("locked memory", lack)
    return Check(name="locked memory", status="ok", found=f"{swapping.LOCKED_MIB} MiB could be locked")


def cache() -> Check:
    try:
        folder = cache_dir("scratch")
    except UsageError as error:
        found, fix = str(error).partition("; set")[0], "set DSPARITY_CACHE to a folder that you can write"
        return Check(name="disk", status="error", found=found, fix=fix)
    if not os.access(folder, os.W_OK):
        return Check(name="disk", status="error", found=f"cannot write {folder}", fix="set DSPARITY_CACHE elsewhere")
    return disk(folder.parent, shutil.disk_usage(folder).free)


def disk(folder: Path, free: int) -> Check:
    found = f"{size(free)} free for the cache in {folder}"
    if free >= 10 * GIB:
        return Check(name="disk", status="ok", found=found)
    return Check(
        name="disk",
        status="warn" if free >= GIB else "error",
        found=f"{found}, which holds native ops, sources, snapshots and NVMe swap files",
        fix="free 10 GiB there, or set DSPARITY_CACHE to a larger disk",
    )
