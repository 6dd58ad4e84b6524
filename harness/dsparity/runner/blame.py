"""Decides whose fault a failed job is. Only DeepSpeed's own counts as a `fail`."""

import re
import signal

from dsparity.processes import deadlock
from dsparity.processes.job import Failure, class_name
from dsparity.processes.parent import IMPORT
from dsparity.processes.process import UNREPORTED
from dsparity.rank.launch import Reading
from dsparity.schemas.errors import HarnessError, Incompatible, Unequipped, Unsuited, Unsupported
from dsparity.schemas.evidence import Cause, Stop
from dsparity.schemas.fault import Fault
from dsparity.versions.toolchain import NVCC_ADVICE

_MACHINE_CLASSES = {class_name(HarnessError), class_name(MemoryError), "torch.OutOfMemoryError"}
#: Looked for in every line that is not indented, which leaves out the source that a traceback quotes.
_EXHAUSTION = re.compile(
    r"^(?! ).*(out of memory|can(not|'t) allocate memory|std::bad_alloc|_ALLOC_FAILED|memory exhausted"
    r"|failed to map segment|No space left on device|Disk quota exceeded|File too large"
    r"|Too many open files|can't start new thread|Thread creation failed).*",
    re.IGNORECASE | re.MULTILINE,
)
_MACHINE_MESSAGE = re.compile(
    r"ncclSystemError|ModuleNotFoundError: No module named '(?!deepspeed|op_builder|accelerator)",
    re.IGNORECASE,
)
#: What DeepSpeed raises, before it builds anything, where nvcc is absent or is not of torch's CUDA.
_NO_NVCC = ("CUDAMismatchException", "MissingCUDAException")
#: A native build that fails for want of a tool. One that fails on DeepSpeed's own sources is DeepSpeed's fault.
_TOOLCHAIN_OUTPUT = re.compile(
    r"fatal error: (nccl|cu\w+|libaio|omp|Python)\.h: No such file.*|unsupported (GNU|clang) version.*"
    r"|Unsupported gpu architecture.*|Killed signal terminated program.*|cannot find -l\w+"
    r"|unrecognized command.line option .-std=.*|C\+\+\d+ or later compatible compiler is required.*"
)
_DAMAGED_LIBRARY = re.compile(r"Error: (/.*\.so): (file too short|invalid ELF header)")
#: How gloo refuses a message that is longer than the collective that receives it.
_MISMATCH = "op.preamble.length <= op.nbytes"
_NOT_EMULATED = re.compile(r"the emulated device has no|from the '\w*(emulated|PrivateUse1)' backend")
_NO_CUDA = re.compile(r"Torch not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available")
_NOT_ON_CPU = "This op had not been implemented on CPU backend"
#: Sent from outside: by the kernel's out-of-memory killer, a scheduler or a user.
_OUTSIDE_SIGNALS = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP}


#: What each of these exceptions says is lacking.
LACKS: dict[type[Exception], Cause] = {
    Unsupported: "version",
    Incompatible: "stack",
    Unsuited: "machine",
    Unequipped: "machine",
}


class Stopped(Exception):
    """A scenario cannot go on: by a fault of DeepSpeed's, or for another cause."""

    def __init__(self, cause: Cause | Fault, reason: str, *, detail: str | None = None, settled: bool = True) -> None:
        super().__init__(reason)
        self.fault = cause if isinstance(cause, Fault) else None
        self.stop = None if isinstance(cause, Fault) else Stop(cause=cause, reason=reason)
        self.reason, self.detail, self.is_error = reason, detail, cause == "error"
        self.settled = settled and not self.is_error
        #: What had been judged by then.
        self.readings: list[Reading] = []


def blame(failure: Failure, *, without_deepspeed: bool = False) -> Stopped:
    """`without_deepspeed` says that the job ran plain PyTorch, so that DeepSpeed cannot be at fault."""
    who = " and ".join(failure.processes)
    reason = {
        "exception": f"crash: {who} raised {failure.message}",
        "exit": f"crash: {who} {failure.message}",
        "hang": f"hang: {who} {failure.message}",
    }[failure.cause]
    if failure.cause == "exception" and (place := failure.places.get("deepspeed")):
        reason = f"{reason.rstrip(': ')} (at {place})"
    if _is_out_of_step(failure):
        reason += ": the ranks are out of step, with collectives that do not pair up"
    for lack, cause in LACKS.items():
        if class_name(lack) in failure.classes:
            return Stopped(cause, failure.error or failure.message, settled=lack is not Unequipped)
    if _NOT_ON_CPU in failure.message:
        return Stopped("version", "this DeepSpeed has no CPU version of a native op that the scenario needs")
    if failure.exception in _NO_NVCC:
        return Stopped("machine", f"needs the nvcc of torch's CUDA: {NVCC_ADVICE}", settled=False)
    if _NOT_EMULATED.search(failure.message):
        return Stopped("machine", f"needs a CUDA GPU, since the emulated one lacks something: {failure.message[:300]}")
    if _NO_CUDA.search(failure.message) and "deepspeed" in failure.packages:
        return Stopped("machine", f"needs a CUDA GPU, which the code asks for by name: {reason}")
    if failure.shortage:
        return Stopped("error", f"{failure.shortage} ({who}: {failure.message})", detail=failure.detail)
    if without_deepspeed:
        return Stopped("error", f"in plain PyTorch, {reason}", detail=failure.detail)
    if failure.cause == "exception" and (output := _TOOLCHAIN_OUTPUT.search(failure.detail)):
        return Stopped("error", f"this machine cannot build a native op: {output[0]}", detail=failure.detail)
    if line := _EXHAUSTION.search(f"{failure.message}\n{failure.detail}"):
        return Stopped("error", f"{who}: {line[0][:500]}", detail=failure.detail)
    if library := _DAMAGED_LIBRARY.search(failure.detail):
        return Stopped("error", f"{library[1]} is damaged ({library[2]}): delete it", detail=failure.detail)
    if _is_ours(failure):
        return Stopped("error", f"{who}: {failure.message}", detail=failure.detail)
    return Stopped(_fault(failure, reason), reason, detail=failure.detail)


def _fault(failure: Failure, message: str) -> Fault:
    if failure.cause == "hang":
        return Fault(kind="hang", message=message, symptom="out-of-step" if _is_out_of_step(failure) else "deadline")
    number = failure.processes[0].removeprefix("rank ")
    return Fault(
        kind="crash",
        message=message,
        symptom=failure.cause,
        rank=int(number) if number.isdigit() else None,
        exception=failure.exception,
        error=failure.message if failure.error is None else failure.error,
        raised_in=failure.functions.get("deepspeed"),
        raised_at=failure.places.get("deepspeed"),
    )


def _is_out_of_step(failure: Failure) -> bool:
    return _MISMATCH in failure.detail or failure.message == deadlock.MESSAGE


def _is_ours(failure: Failure) -> bool:
    if _MACHINE_CLASSES & set(failure.classes) or _MACHINE_MESSAGE.search(failure.message):
        return True
    if failure.cause == "exception":
        # A syntax error is raised by the importer, and names its file only in the text.
        unreadable = class_name(SyntaxError) in failure.classes and "/deepspeed/" in failure.detail
        return not ("deepspeed" in failure.packages or unreadable or failure.processes == (IMPORT,))
    return failure.exit_code in {*_OUTSIDE_SIGNALS, UNREPORTED}
