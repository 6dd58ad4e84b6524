"""Runs the real commands, as a user would."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[1]
DSPARITY = [sys.executable, "-m", "dsparity"]


def run(command, *, cwd=None, **env):
    env = os.environ | {name: str(value) for name, value in env.items()}
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def dsparity(*arguments, **options):
    return run([*DSPARITY, *arguments], **options)


def git(repository, *arguments):
    identity = ["-c", "user.name=dsparity", "-c", "user.email=dsparity@example.invalid"]
    done = run(["git", "-C", repository, *identity, *arguments])
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
