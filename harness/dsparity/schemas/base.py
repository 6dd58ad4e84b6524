"""The base of every schema."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Data(BaseModel):
    """Immutable, validated, and the same after a trip through JSON."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, validate_by_name=True
    )

    def replace(self, **changes: Any) -> Self:
        """A variant with some fields changed, validated like the original."""
        return self.model_validate({**dict(self), **changes})
