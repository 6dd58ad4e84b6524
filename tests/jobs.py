"""Entries for the processes that the tests of `dsparity.processes` start."""

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from dsparity.processes.process import pause

touched = []


def nothing(*_):
    pass


def touch(payload):
    touched.append(payload)
    return touched


def prefix(_payload):
    return sys.prefix


def fail(payload):
    raise ValueError(payload)


def die(number):
    os.kill(os.getpid(), number)


def leave_quietly(_payload):
    os._exit(0)


def sleep_with_a_child(pid_file):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], process_group=0)  # as ninja does
    Path(pid_file).write_text(f"{os.getpid()} {child.pid}")
    time.sleep(600)


def build_slowly(seconds):
    with pause("building an op"):
        time.sleep(seconds)
    return "built"


def litter(payload):
    """Makes what NCCL, multiprocessing and a compiler make, writes down the names, and stays."""
    descriptor, segment = tempfile.mkstemp(prefix="nccl-", dir="/dev/shm")
    os.ftruncate(descriptor, 4096)
    with mmap.mmap(descriptor, 4096):
        os.close(descriptor)
        lock = multiprocessing.get_context("spawn").Lock()
        Path("swap").write_bytes(b"optimizer state")
        files = [segment, f"/dev/shm/sem.{lock._semlock.name[1:]}", tempfile.mkstemp()[1], Path("swap").absolute()]
        Path(payload[0]).write_text("\n".join(map(str, files)))
        sleep_with_a_child(payload[1])


def lose_peer(_payload):
    raise RuntimeError("Connection closed by peer")


def die_slowly(number):
    time.sleep(0.5)
    die(number)


def fill_the_disk(ending):
    with contextlib.suppress(OSError), Path("swap").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    if ending == "finish":  # with room for the result, but not for what a careless writer lost
        os.truncate("swap", Path("swap").stat().st_size - 2**16)
        return
    {"raise": lambda: fail("short write"), "segfault": lambda: die(signal.SIGSEGV), "hang": signal.pause}[ending]()


def exhaust_memory(ending):
    """Really runs out, under a limit that spares the rest of the machine."""
    import psutil
    import torch

    allowed = psutil.Process().memory_info().vms + 2**28
    resource.setrlimit(resource.RLIMIT_AS, (allowed, allowed))
    if ending == "abort":
        ctypes.CDLL("libstdc++.so.6")._Znwm(ctypes.c_size_t(2**31))  # operator new, with nobody to catch
    source = "try:\n  torch.empty(2**31)\nexcept RuntimeError:\n  raise AssertionError('cannot partition')"
    exec(source, {"__name__": "deepspeed.runtime", "torch": torch})


def answer_of_native_op(source):
    """Builds or loads a one-line op through the cache, as DeepSpeed's builders do."""
    from torch.utils import cpp_extension

    from dsparity.versions import native_ops

    folder = str(Path(source).parent)
    native_ops.install(Path(folder), pause)
    parts = map(str, Path(folder).glob("part.cpp"))
    return cpp_extension.load("answer", [source, *parts], extra_include_paths=[folder]).value


def answer_of_kernel(_payload):
    """Compiles a one-line kernel with Inductor's own command, in each folder where Inductor compiles."""
    from torch._inductor import codecache, cpp_builder, cpu_vec_isa

    from dsparity.storage.files import cache_dir

    options = cpp_builder.CppTorchOptions(vec_isa=cpu_vec_isa.invalid_vec_isa, include_pytorch=True)
    for folder in map(Path, (cache_dir("inductor"), tempfile.gettempdir(), codecache._HEADER_DIR)):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.cpp").write_text('extern "C" int answer() { return 42; }')
        builder = cpp_builder.CppBuilder("kernel", str(folder / "kernel.cpp"), options, str(folder))
        builder.build()
    return ctypes.CDLL(builder.get_target_file_path()).answer()


def warm_parent(_payload):
    return psutil.Process().parent().ppid()


def build_with_another_cuda(_payload):
    import torch
    from deepspeed.ops.op_builder import builder

    torch.version.cuda, builder.installed_cuda_version = "13.0", lambda: (12, 4)
    builder.assert_no_cuda_mismatch()
