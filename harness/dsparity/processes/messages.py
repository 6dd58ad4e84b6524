"""JSON lines over a Unix socket in a private folder."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def listen(path: Path) -> socket.socket:
    """It takes the place of an earlier listener's address, which is never absent on the way."""
    listener, fresh = socket.socket(socket.AF_UNIX), path.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    with _short(fresh) as address:
        listener.bind(address)
    listener.listen()
    fresh.replace(path)
    return listener


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _short(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def send(connection: socket.socket, message: dict[str, Any]) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def receive(connection: socket.socket) -> Iterator[dict[str, Any]]:
    with connection.makefile("rb") as lines:
        yield from map(json.loads, lines)


@contextlib.contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes, which a folder's path may exceed."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
