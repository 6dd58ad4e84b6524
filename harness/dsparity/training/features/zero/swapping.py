"""Whether this machine lets DeepSpeed swap to NVMe. Where it does not, DeepSpeed segfaults or spins without a word."""

import ctypes
import mmap
import os
import resource
import threading

from dsparity.schemas.errors import Unequipped
from dsparity.versions import toolchain

#: More than any scenario's swap buffers.
LOCKED_MIB = 256
#: The limit is the process's, so scenarios that run side by side try it in turn.
_TRYING = threading.Lock()


def require_asynchronous_io() -> None:
    toolchain.require_libaio()
    try:
        library = ctypes.CDLL("libaio.so")
    except OSError:  # it lies where only LDFLAGS finds it
        return
    if hasattr(library, "io_pgetevents"):
        try_calls(library)


def try_calls(libaio: ctypes.CDLL) -> None:
    """Make the calls that DeepSpeed makes, which a container's seccomp profile may refuse."""
    context, events = ctypes.c_void_p(), ctypes.create_string_buffer(64)
    nanosecond = (ctypes.c_long * 2)(0, 1)  # with no wait at all, libaio answers without asking the kernel
    call, answer = "io_setup", libaio.io_setup(1, ctypes.byref(context))
    if answer == 0:
        least, most = ctypes.c_long(0), ctypes.c_long(1)
        call, answer = "io_pgetevents", libaio.io_pgetevents(context, least, most, events, nanosecond, None)
        libaio.io_destroy(context)
    if answer != 0:
        raise Unequipped(
            f"needs {call}, which the kernel refuses ({os.strerror(-answer)}): "
            "allow it in the container's seccomp profile; outside one, raise fs.aio-max-nr"
        )


def require_locked_memory() -> None:
    """Tried, not read from the limit, which does not bind a process that has CAP_IPC_LOCK."""
    size = LOCKED_MIB * 2**20
    with _TRYING, mmap.mmap(-1, size) as pages:
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        if ctypes.CDLL(None).mlock(ctypes.c_void_p(address), ctypes.c_size_t(size)) == 0:
            return
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    why = "" if limit == resource.RLIM_INFINITY else f", and the limit is {limit / 2**20:g} MiB"
    raise Unequipped(
        f"needs {LOCKED_MIB} MiB of locked memory{why}: run `ulimit -l unlimited`, or give Docker --ulimit memlock=-1"
    )
