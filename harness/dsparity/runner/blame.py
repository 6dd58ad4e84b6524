"""Decides whose fault a failed job is. Only DeepSpeed's own counts as a `fail`."""

import re
import signal
from pathlib import Path

from dsparity.ranks.job import Failure
from dsparity.records.verdict import Fault, Status
from dsparity.subject.tree import Tree

_MACHINE_CLASSES = {"HarnessError", "MemoryError", "OutOfMemoryError"}
_MACHINE_MESSAGE = re.compile(
    r"out of memory|can(not|'t) allocate memory|No space left on device|Disk quota exceeded|Too many open files"
    r"|can't start new thread|ncclSystemError|CUDAMismatchException|MissingCUDAException"
    r"|Killed signal terminated program"
    r"|ModuleNotFoundError: No module named '(?!deepspeed|op_builder|accelerator)",
    re.IGNORECASE,
)
#: Sent from outside: by the kernel's out-of-memory killer, a scheduler or a user.
_OUTSIDE_SIGNALS = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP}


class Stopped(Exception):
    """A scenario cannot go on. Carries the status that it ends with."""

    def __init__(
        self,
        status: Status,
        reason: str,
        *,
        fault: Fault | None = None,
        detail: str | None = None,
        settled: bool = True,
    ) -> None:
        super().__init__(reason)
        self.status, self.reason, self.fault, self.detail = status, reason, fault, detail
        self.settled = settled and status != "error"


def blame(failure: Failure, tree: Tree | None) -> Stopped:
    """`tree` is the DeepSpeed that the job ran, and None for a job of plain PyTorch."""
    who = " and ".join(failure.processes)
    reason = {
        "exception": f"crash: {who} raised {failure.message}",
        "exit": f"crash: {who} {failure.message}",
        "hang": f"hang: {who} {failure.message}",
    }[failure.cause]
    if {"Unsupported", "Unequipped"} & set(failure.classes):
        return Stopped("skip", failure.message.partition(": ")[2], settled="Unsupported" in failure.classes)
    if tree is None:
        return Stopped("error", f"in plain PyTorch, {reason}", detail=failure.detail)
    if _is_ours(failure, tree):
        return Stopped("error", f"{who}: {failure.message}", detail=failure.detail)
    fault = Fault(kind="hang" if failure.cause == "hang" else "crash", message=reason)
    return Stopped("fail", reason, fault=fault, detail=failure.detail)


def _is_ours(failure: Failure, tree: Tree) -> bool:
    if _MACHINE_CLASSES & set(failure.classes) or _MACHINE_MESSAGE.search(failure.message):
        return True
    if failure.cause == "exception":
        # A syntax error is raised by the importer, and names its file only in the text.
        in_tree = any(Path(file).is_relative_to(tree.package) for file in failure.files)
        return not (in_tree or f'File "{tree.package}' in failure.detail or failure.processes == ("the import",))
    return failure.exit_code in _OUTSIDE_SIGNALS
