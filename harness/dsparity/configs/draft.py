"""A config while it is being fitted: the keys not yet dealt with, and the reason for each change."""

from typing import Any

from dsparity.configs import keys
from dsparity.configs.given import Given
from dsparity.schemas.check import Adjustment

NOT_JUDGED = "not judged: the reference does not follow it"


class Draft:
    def __init__(self, given: Given) -> None:
        self.given = given
        #: A key that is still here at the end was not run, and so is not judged.
        self.left = dict(given.values)
        #: What is laid over the config that the training makes.
        self.settings: dict[str, Any] = {}
        self.not_judged: list[str] = []
        self.warnings = list(given.warnings)
        self._reasons: dict[str, str] = {}

    def take(self, key: str, default: Any = None, why: str | None = None) -> Any:
        """`why` is shown if the config that runs has another value for the key."""
        if why:
            self.explain(key, why)
        return self.left.pop(key, default)

    def explain(self, key: str, why: str) -> None:
        """For a key, or for all the keys of a section that have no reason of their own."""
        self._reasons[key] = why

    def drop(self, start: str, why: str) -> None:
        """Leave out the keys that start so, which change nothing."""
        for key in [key for key in self.left if key.startswith(start)]:
            self.take(key, why=why)

    def ignore(self, start: str, why: str) -> None:
        """Likewise, with a warning, since the user may think that they act."""
        if found := [key for key in self.left if key.startswith(start)]:
            self.warnings.append(f"DeepSpeed ignores `{start.rstrip('.') if len(found) > 1 else found[0]}`: {why}")
        self.drop(start, why)

    def leave_out(self, key: str, why: str = NOT_JUDGED) -> None:
        self.take(key, why=why)
        self.not_judged.append(key)

    def adjustments(self, config: dict[str, Any]) -> tuple[Adjustment, ...]:
        """Every difference from the config that runs. They are found by comparing, so that none can go unlisted."""
        given, used = self.given.values | dict.fromkeys(self.given.autos, keys.AUTO), keys.flatten(config)
        found = []
        for key in dict.fromkeys([*given, *used]):
            if given.get(key) != used.get(key) and (key in given or key not in keys.DROPPED):
                filled = self.given.values.get(key)
                why = "the Trainer would fill it from its arguments; --training-args or --set gives yours"
                why = "from your arguments" if key in self.given.arguments.filling else why
                if key not in self.given.autos or filled is None or filled != used.get(key, False):
                    why = self._reason(key) or self._default_reason(key)
                value = used.get(key, filled if filled is False else None)
                if value != given.get(key) and not (given.get(key) is False and key not in used):
                    found.append(Adjustment(key=key, given=given.get(key), used=value, why=why))
        return tuple(found)

    def _default_reason(self, key: str) -> str:
        if key in self.given.autos:
            return "nothing fills it, so it has its default"
        return "has no effect here" if key in self.given.values else "not set"

    def _reason(self, key: str) -> str | None:
        while key and key not in self._reasons:
            key = key.rpartition(".")[0]
        return self._reasons.get(key)
