"""What a check of a user's config adds to a record."""

from typing import ClassVar

from pydantic import JsonValue

from dsparity.schemas.base import Data


class Adjustment(Data):
    """One way in which what ran differs from what the user gave. None is a key that is absent."""

    key: str
    given: JsonValue = None
    used: JsonValue = None
    why: str


class Reception(Data):
    """What one DeepSpeed made of a config. Keys are dotted."""

    #: The refusal of a key that it does not have.
    UNKNOWN: ClassVar[str] = "unknown key"

    refusal: str | None = None
    #: The end of the refused key's name, where DeepSpeed gave it.
    refused: str = ""
    unread: tuple[str, ...] = ()
    #: The keys that have their default values.
    idle: tuple[str, ...] = ()
    #: The keys that it looked for, whether or not they were there.
    sought: tuple[str, ...] = ()
    #: The clipping that it would apply.
    clipping: float = 0.0
