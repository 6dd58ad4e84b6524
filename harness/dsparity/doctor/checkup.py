"""The doctor's findings, as `dsparity doctor --json` writes them."""

from typing import Literal

from pydantic import Field

from dsparity.schemas.base import Data

GIB = 2**30


class Check(Data):
    name: str
    #: `warn`: scenarios will be skipped, or a figure will be less exact. `error`: a run cannot work.
    status: Literal["ok", "warn", "error"]
    found: str
    fix: str | None = Field(default=None, serialization_alias="mend")


class Forecast(Data):
    """What will become of one scenario."""

    id: str
    runs: bool
    reason: str | None = None


class Checkup(Data):
    format: Literal[1] = Field(default=1, alias="schema")
    checks: tuple[Check, ...]
    #: Empty where torch or DeepSpeed cannot be used at all.
    scenarios: tuple[Forecast, ...]

    @property
    def healthy(self) -> bool:
        return all(check.status != "error" for check in self.checks)


def size(count: int) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / 2**20:.4g} MiB"
