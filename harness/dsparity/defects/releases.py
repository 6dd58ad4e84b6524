"""Which releases have a defect."""

import functools
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator

from dsparity.schemas.base import Data

FILE = Path(__file__).with_name("releases.toml")
_KNOWN = tomllib.loads(FILE.read_text(encoding="utf-8"))
#: The release that dsparity installs. Only its defects give the status `known`.
PINNED: str = _KNOWN["pinned"]
#: Those that the records speak for, the oldest first.
COVERED: tuple[str, ...] = tuple(_KNOWN["covered"])

Release = Annotated[str, AfterValidator(lambda text: str(Version(text)))]


@functools.cache
def release_of(version: str) -> Version:
    """A commit counts as the release that it leads up to, and what is no version as older than any."""
    try:
        return Version(Version(version).base_version)
    except InvalidVersion:
        return Version("0")


def is_within(version: str, since: str | None, until: str | None = None) -> bool:
    """`until` is the first release that is not."""
    release = release_of(version)
    return (since is None or release >= release_of(since)) and (until is None or release < release_of(until))


class Span(Data):
    """An unbroken run of releases that have a defect."""

    #: The first release that has it, and the first that does not: None while it is unfixed.
    introduced: Release
    fixed: Release | None = None
    #: The bounds whose previous release was not measured, so that the true bound may be earlier.
    unmeasured: tuple[Literal["introduced", "fixed"], ...] = ()

    def has(self, version: str) -> bool:
        return is_within(version, self.introduced, self.fixed)

    def may_have(self, version: str) -> bool:
        return is_within(version, "0.1" if "introduced" in self.unmeasured else self.introduced, self.fixed)

    @property
    def words(self) -> str:
        is_open = "introduced" in self.unmeasured or self.introduced == COVERED[0]
        since = f"since {self.introduced}{' or earlier' if is_open else ''}"
        if self.fixed is None:
            return since
        return f"{since}, fixed {'by' if 'fixed' in self.unmeasured else 'in'} {self.fixed}"

    def remedy(self, workaround: str) -> str:
        """A sentence, without its full stop."""
        way = workaround[:1].lower() + workaround[1:]
        if self.fixed is None:
            return f"To avoid it, {way}" if way else "No workaround is known"
        return f"Upgrade to {self.fixed}{f', or {way}' if way else ''}"
