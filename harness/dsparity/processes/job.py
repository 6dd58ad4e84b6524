"""A job: processes that start together and end together."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from dsparity.schemas.base import Data
from dsparity.schemas.scenario import Sandbox

#: The pause of a process that has become a warm parent. Its job then lasts as long as the caller wants.
SERVING = "serving"

#: Starts a note on an exception that names a module which it came from, though none of its frames is there.
RAISED_BY = "raised by a function of "


class Process(Data):
    #: How messages name it, such as `rank 0`.
    name: str
    #: `module:function`, called with the payload in the job's folder. It returns JSON.
    entry: str
    payload: JsonValue = None
    env: dict[str, str] = Field(default_factory=dict)
    #: A job's processes share the first one's, and so see each other's files.
    sandbox: Sandbox | None = None


class Job(Data):
    processes: tuple[Process, ...]
    #: Wall-clock seconds, not counting pauses.
    timeout: float
    folder: Path


class Failure(Data):
    """How a job ended early: the first process that raised or died, or the ones still running at the deadline."""

    cause: Literal["exception", "exit", "hang"]
    processes: tuple[str, ...]
    message: str
    #: A traceback, the end of the output, or every stack.
    detail: str = ""
    #: The qualified names of the exception's classes and of its causes' classes.
    classes: tuple[str, ...] = ()
    #: The top-level packages whose code they passed through.
    packages: tuple[str, ...] = ()
    #: The exception's own class and text, which `message` joins.
    exception: str | None = None
    error: str | None = None
    #: By package, the innermost of its functions that the exception passed through.
    functions: dict[str, str] = Field(default_factory=dict)
    #: Likewise that function's file, line and source.
    places: dict[str, str] = Field(default_factory=dict)
    exit_code: int | None = None
    time: float = 0.0
    #: What the machine had run out of by then.
    shortage: str | None = None

    @property
    def is_echo(self) -> bool:
        """Whether it only says that another process has gone."""
        return bool(re.search(r"Connection (closed|reset) by peer|Broken pipe|remote process exited", self.message))


def class_name(kind: type) -> str:
    """Qualified, since libraries reuse names: Dynamo has an `Unsupported` too."""
    return f"{kind.__module__}.{kind.__qualname__}"


class Outcome(Data):
    #: What each process returned, in the job's order. Empty after a failure.
    values: tuple[JsonValue, ...] = ()
    failure: Failure | None = None
