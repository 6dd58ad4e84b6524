"""Where in a step something happens: the phase, and the innermost of DeepSpeed's functions."""

import functools
import sys
import traceback
from types import CodeType

Place = tuple[str, str]
OUTSIDE: Place = ("", "")

_PHASES = {"forward": "forward", "backward": "backward", "step": "step", "initialize": "start"}
#: What these do is their caller's.
_PASSING_ON = ("comm/", "utils/nvtx.py", "accelerator/", "runtime/compiler.py")


def within(outer: Place, code: CodeType) -> Place:
    """The place of a function that is called from `outer`."""
    phase, function = _of_code(code)
    return outer[0] or phase, function or outer[1]


def here() -> Place:
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    return functools.reduce(within, reversed(codes), OUTSIDE)


@functools.cache
def is_harness(code: CodeType) -> bool:
    return code.co_filename.startswith(__file__.removesuffix("meters/places.py"))


@functools.cache
def _of_code(code: CodeType) -> Place:
    package = f"{sys.modules['deepspeed'].__path__[0]}/" if "deepspeed" in sys.modules else "\0"
    file = code.co_filename.removeprefix(package)
    is_own = file != code.co_filename and not file.startswith(_PASSING_ON)
    phase = "" if is_harness(code) else _PHASES.get(code.co_name, "")
    return phase, code.co_qualname.replace(".<locals>", "") if is_own else ""
