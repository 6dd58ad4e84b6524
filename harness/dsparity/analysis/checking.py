"""A check of a user's config: on one DeepSpeed, or on two, where the newer also resumes the older's checkpoint."""

import abc
import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version
from pydantic import Field

from dsparity.analysis import comparison
from dsparity.analysis.changes import Change
from dsparity.analysis.comparison import Comparison
from dsparity.analysis.timing import Timing
from dsparity.configs import models, reading, vetting
from dsparity.configs.setup import Setup
from dsparity.runner import reproduce
from dsparity.runner.explain import explain
from dsparity.runner.launcher import Launcher, Target, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.check import Adjustment
from dsparity.schemas.record import Document, Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.schemas.training import Training
from dsparity.schemas.user_models import Function
from dsparity.storage.files import cache_dir, write_whole
from dsparity.versions.tree import Tree


class Outcome(Document):
    """What `dsparity check --json` writes."""

    #: The config on the DeepSpeed under test; with `--against`, then the checkpoint's.
    scenarios: tuple[Record, ...]
    adjustments: tuple[Adjustment, ...]
    #: About keys that change nothing.
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    base_scenarios: tuple[Record, ...] = ()
    findings: tuple[Change, ...] = ()
    inconclusive: tuple[Timing, ...] = ()
    #: What had yet to be tried when this was written. It is empty in a check that ran to its end.
    unmeasured: tuple[str, ...] = ()
    comparison: Comparison | None = Field(default=None, exclude=True)

    @property
    def exit_code(self) -> int:
        """A check that judged less than the whole config has not said that it is safe."""
        statuses = {record.status for record in self.scenarios}
        if "fail" in statuses:
            return 1
        if "error" in statuses | {record.status for record in self.base_scenarios}:
            return 2
        if not all(one.is_slight for one in self.findings):
            return 1
        return 0 if statuses == {"pass"} and not self.unmeasured else 2


class Checking(abc.ABC):
    def __init__(self) -> None:
        #: Gets each outcome on the way, so that a check which is killed has not lost its verdict.
        self.keep: Callable[[Outcome], None] = lambda _: None

    def run(self, settings: Settings, head: Tree, base: Tree | None, watcher: comparison.Watcher) -> Outcome:
        watcher.begin("importing torch and DeepSpeed")
        with open_launcher(settings) as launcher, contextlib.ExitStack() as stack:
            targets = [stack.enter_context(open_target(launcher, tree)) for tree in (head, base) if tree]
            return self.run_on(targets[0], targets[1] if base else None, watcher)

    @abc.abstractmethod
    def scenario(self, launcher: Launcher) -> Scenario:
        """The check as a scenario that runs on any DeepSpeed."""

    @abc.abstractmethod
    def run_on(self, head: Target, base: Target | None, watcher: comparison.Watcher) -> Outcome: ...


def check_id(stem: str, otherwise: str) -> str:
    """The scenario's id, from the name of the user's file. `otherwise` stands in where nothing is left of the name."""
    return f"check/{re.sub(r'[^a-z0-9]+', '-', stem.lower())[:60].strip('-') or otherwise}"


class Check(Checking):
    def __init__(
        self,
        config: Path | dict[str, Any],
        overrides: dict[str, Any],
        choice: models.Choice | None,
        loop: str | None = None,
        arguments: Path | None = None,
    ) -> None:
        """`arguments` is a file of the user's `TrainingArguments`."""
        super().__init__()
        self._config, self._overrides = config, overrides
        scenario_id = check_id(config.stem if isinstance(config, Path) else "", "config")
        self._setup = Setup(scenario_id, config, overrides, choice, loop, arguments)

    def scenario(self, launcher: Launcher) -> Scenario:
        return self._setup.scenario(lambda: launcher)

    def run_on(self, head: Target, base: Target | None, watcher: comparison.Watcher) -> Outcome:
        older = base and vetting.vet(self._setup.given, base)
        if choice := self._setup.choice:
            watcher.begin(f"trying {choice.model} in plain PyTorch")
        fitted = self._setup.fit(head)
        scenario, notes = fitted.scenario, []
        assert isinstance(scenario.workload, Training)
        if base and older and older.clipping != (clipping := scenario.workload.clipping):
            was, now = (target.tree.revision.version for target in (base, head))
            notes.append(
                f"`gradient_clipping` is not set, and its default is {older.clipping:g} in {was} but {clipping:g} in "
                f"{now}: the change of version will change your training unless you set it"
            )
        compared, resumed = None, [f"{scenario.id}-resume"] if base else []

        def outcome(record: Record, unmeasured: Sequence[str]) -> Outcome:
            own = (self._repeatable(record, head),)
            found = Outcome(
                scenarios=own,
                adjustments=fitted.adjustments,
                warnings=fitted.warnings,
                notes=tuple(notes),
                unmeasured=tuple(unmeasured),
            )
            if not (base and compared):
                return found
            bases = tuple(self._repeatable(one, base) for one in compared.base_scenarios)
            return found.replace(
                base_scenarios=bases,
                findings=compared.findings,
                inconclusive=compared.inconclusive,
                comparison=compared.replace(scenarios=own, base_scenarios=bases),
            )

        def tell_early(record: Record) -> None:
            if record.status in ("fail", "known"):
                self.keep(outcome(record, ["time, traffic and memory"]))
                watcher.tell(f"{record.id} fails: {record.reason}")
            elif record.status == "pass":
                watcher.tell(f"{record.id}: its numbers are right in {record.evidence.covered}; its costs come next")

        if base:
            compared = comparison.compare([scenario], base, head, watcher=watcher)
            record = compared.scenarios[0]
        else:
            watcher.begin(scenario.id)
            record = measure(scenario, head, watcher.note, early=tell_early)
            watcher.advance(f"{scenario.id} {record.status}")
        self.keep(outcome(record, resumed))
        if record.status == "fail":
            watcher.tell("; ".join([f"{record.id} fails: {record.reason}", *record.notes]))
            watcher.begin("finding the settings that the failure needs")
        whole = outcome(record.replace(explanation=explain(scenario, record, head, watcher.note)), ())
        return (
            whole.replace(scenarios=(*whole.scenarios, self._resume(scenario, base, head, watcher))) if base else whole
        )

    def _resume(self, scenario: Scenario, base: Target, head: Target, watcher: comparison.Watcher) -> Record:
        older, newer = (head, base) if _is_older(head.tree, base.tree) else (base, head)
        saved, loaded = (target.tree.revision.spec or target.tree.revision.version for target in (older, newer))
        resuming = scenario.replace(
            id=f"{scenario.id}-resume",
            description=f"A checkpoint saved by {saved} and resumed on {loaded}",
            workload=scenario.workload.replace(resume="checkpoint"),
        )
        watcher.begin(resuming.id)
        record = measure(resuming, newer, watcher.note, timed=False, saver=older)
        watcher.advance(f"{resuming.id} {record.status}")
        return self._repeatable(record, head, base)

    def _repeatable(self, record: Record, target: Target, base: Target | None = None) -> Record:
        """With the commands that repeat it."""
        paths = [self._file(), *filter(None, [self._setup.given.launch and self._setup.given.launch.file])]
        words = ["check", str(paths[0])]
        for key, value in self._overrides.items():
            words += ["--set", f"{key}={json.dumps(value)}"]
        words += ["--loop", self._setup.loop] if self._setup.loop else []
        if arguments := self._setup.given.arguments.file:
            paths.append(arguments)
            words += ["--training-args", str(arguments)]
        if choice := self._setup.choice:
            model = choice.model
            if isinstance(self._setup.source, Function):
                model = f"{self._setup.source.file}:{self._setup.source.function}"
                paths.append(Path(self._setup.source.file).parent)
            elif Path(model).expanduser().exists():
                paths.append(Path(model).expanduser().absolute())
                model = str(paths[-1])
            words += ["--model", model, *(["--full-size"] if choice.full_size else [])]
            words += ["--trust-remote-code"] if choice.trust_remote_code else []
        against, on_one_device = base.tree.revision if base else None, not record.evidence.also_emulated
        request = reproduce.Request(words, tuple(map(str, paths)), against=against, names_device=on_one_device)
        provenance = record.provenance.replace(deepspeed=target.tree.revision)
        return record.replace(reproduce=reproduce.commands(request, provenance, target.launcher.settings.timeout))

    def _file(self) -> Path:
        if isinstance(self._config, Path):
            return self._config.absolute()
        text = json.dumps(reading.as_json(self._config), indent=2)
        file = cache_dir("configs") / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}" / "config.json"
        write_whole(file, text)
        return file


def _is_older(one: Tree, other: Tree) -> bool:
    try:
        return Version(one.revision.version).release < Version(other.revision.version).release
    except InvalidVersion:
        return False
