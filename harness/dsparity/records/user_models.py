"""A user's own model, as data. `workloads/user_models.py` builds it."""

from typing import Literal

from pydantic import JsonValue

from dsparity.records.base import Data


class UserModel(Data):
    kind: Literal["user"] = "user"
    #: What `workloads/user_models.py` needs to build it again in another process.
    source: dict[str, JsonValue]
    #: Rows in a micro-batch.
    batch: int
    #: Elements in all its parameters, tied ones counted once.
    parameters: int
