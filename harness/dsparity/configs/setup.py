"""A user's config, model and loop. `check` and a project's checks both get their scenario from here."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError

from dsparity.configs import fitting, given, models, vetting
from dsparity.runner.launcher import Launcher, Target
from dsparity.schemas.errors import UsageError
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.schemas.user_models import UserModel, digest_of
from dsparity.storage.files import cache_dir, write_whole


class Setup:
    """Making one reads the config and finds the model, so that most bad input is refused before torch is imported."""

    def __init__(
        self,
        scenario_id: str,
        config: Path | dict[str, Any],
        overrides: Mapping[str, Any],
        choice: models.Choice | None,
        loop: str | None = None,
        arguments: Path | None = None,
        folder: Path = Path(),
    ) -> None:
        """`arguments` is a file of the user's `TrainingArguments`. Paths are relative to `folder`."""
        if loop not in (None, *fitting.LOOPS) or (arguments and loop not in (None, "trainer")):
            raise UsageError(f"the loop is {loop!r}: give {'trainer' if arguments else ', '.join(fitting.LOOPS)}")
        self.id, self.choice, self.loop = scenario_id, choice, loop
        self.given = given.load(config, overrides, folder, arguments)
        self.source = models.locate(choice, folder) if choice else None
        fitting.fit(self.given, self.id, None, fitting.Conditions(loop=loop))

    def fit(self, target: Target) -> fitting.Fitted:
        """For that DeepSpeed, on its device and ranks. Raises `UsageError` if it refuses the config."""
        reception = vetting.vet(self.given, target)
        received = vetting.as_received(self.given, reception, target.tree.revision.version)
        model, placement = self._inspect(target.launcher), target.launcher.place()
        clipping = reception.clipping if reception else fitting.CLIPPING
        device = "emulated" if target.launcher.emulates_at_need else placement.device
        conditions = fitting.Conditions(self.loop, clipping, placement.ranks, device)
        fitted = fitting.fit(received, self.id, model, conditions)
        changed = models.adjustments(self.source, model) if self.source and model else []
        return dataclasses.replace(fitted, adjustments=(*fitted.adjustments, *changed))

    def scenario(self, launcher: Callable[[], Launcher], ranks: int | None = None) -> Scenario:
        """One that is fitted to each DeepSpeed that it runs on.

        Until then it has every key that any DeepSpeed or device might read, so that an edit of any is noticed.
        """
        conditions = fitting.Conditions(self.loop, ranks=ranks or Settings().ranks, device="cuda")
        outline = fitting.fit(self.given, self.id, self._remembered(launcher), conditions).scenario
        listed = _Check.model_validate(dict(outline) | {"ranks": outline.ranks or ranks})
        listed._setup, listed._asked_ranks = self, ranks
        return listed

    def _inspect(self, launcher: Launcher) -> UserModel | None:
        if self.choice is None or self.source is None:
            return None
        return models.inspect(self.choice, self.source, launcher, swaps=fitting.swaps(self.given))

    def _remembered(self, launcher: Callable[[], Launcher]) -> UserModel | None:
        """Kept in the cache until one of its files changes, since building it takes an import of torch."""
        if self.choice is None:
            return None
        versions = [importlib.metadata.version(name) for name in ("dsparity", "torch", "transformers")]
        facts = f"{self.choice!r} {self.source!r} {fitting.swaps(self.given)} {versions} {list(UserModel.model_fields)}"
        kept = cache_dir("models") / hashlib.sha256(facts.encode()).hexdigest()[:24]
        with contextlib.suppress(OSError, ValidationError):
            known = UserModel.model_validate_json(kept.read_bytes())
            if all(digest_of(Path(file)) == digest for file, digest in known.digests.items()):
                return known
        if model := self._inspect(launcher()):
            write_whole(kept, model.model_dump_json())
        return model


class _Check(Scenario):
    """Listed in outline, and run as `dsparity check` would run it on each DeepSpeed."""

    _setup: Setup = PrivateAttr()
    _asked_ranks: int | None = PrivateAttr()
    _fitted: dict[str, Scenario] = PrivateAttr(default_factory=dict)

    def fitted_to(self, target: Target) -> Scenario:
        target = target.with_settings(ranks=self._asked_ranks or target.launcher.settings.ranks)
        key = f"{target.tree!r} {target.launcher.stack!r} {target.launcher.place()!r}"
        if key not in self._fitted:
            fitted = self._setup.fit(target)
            ranks = fitted.scenario.ranks or self._asked_ranks
            self._fitted[key] = fitted.scenario.replace(ranks=ranks, notes=fitted.warnings)
        return self._fitted[key]
