"""The base of every record type."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Data(BaseModel):
    """Immutable, validated, and the same after a trip through JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)

    def but(self, **changes: Any) -> Self:
        """A variant with some fields changed, validated like the original."""
        return self.model_validate({**dict(self), **changes}, by_name=True)
