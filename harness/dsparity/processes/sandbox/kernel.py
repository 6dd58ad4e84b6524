"""The system calls that Python does not offer."""

import ctypes
import os
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)

Argument = int | str | Path | bytes | None


def call(function: str, *arguments: Argument) -> int:
    """A function of the C library. Raises `OSError` where it fails."""
    result: int = getattr(_LIBC, function)(*map(_for_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _for_c(argument: Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return None if argument is None else os.fsencode(argument)
