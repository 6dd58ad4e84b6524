"""A check of a user's own training script: on one DeepSpeed, or on two."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsparity.analysis import comparison
from dsparity.analysis.checking import Checking, Outcome, check_id
from dsparity.configs import given
from dsparity.runner import reproduce
from dsparity.runner.launcher import Launcher, Target
from dsparity.runner.measure import measure
from dsparity.schemas.errors import UsageError
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Probe, Sandbox, Scenario
from dsparity.schemas.settings import Settings
from dsparity.versions.tree import Tree

_LIMITS = (
    "taken as given: the script's data, and what its model and loss compute. `dsparity check CONFIG --model` holds a "
    "model to plain PyTorch, and `dsparity watch` follows the later steps"
)


class ScriptCheck(Checking):
    def __init__(
        self, script: Path, words: Sequence[str], launch_file: Path | None = None, *, allow_writes: bool = False
    ) -> None:
        """`launch_file` is Accelerate's, for a script that `accelerate launch` starts."""
        super().__init__()
        if not script.is_file():
            raise UsageError(f"--script: there is no file {script}")
        launch = given.load(launch_file, {}).launch if launch_file else None
        if launch_file and launch is None:
            raise UsageError(f"a script names its DeepSpeed config itself, and {launch_file} is no launch file")
        files = [str(file.absolute()) for file in (launch_file, script) if file]
        self._request = reproduce.Request(
            ["check", *files[:-1], "--script", files[-1], *(["--allow-writes"] if allow_writes else [])],
            (*files[:-1], str(script.absolute().parent)),
            ending=words,
        )
        self._warnings = launch.warnings if launch else ()
        arguments: dict[str, Any] = {"file": files[-1], "words": list(words), "folder": str(Path.cwd())}
        arguments["environment"] = launch.environment if launch else {}
        sandbox = Sandbox(folder=str(Path.cwd()), words=(str(script.absolute().parent), *words))
        self._scenario = Scenario(
            id=check_id(script.stem, "script"),
            description=f"The first steps of {script}",
            # A script starts as slowly as a compiled training, so it gets the same deadline and one timing launch.
            workload=Probe(
                name="script.running:Script",
                arguments=arguments,
                compiles=True,
                sandbox=None if allow_writes else sandbox,
            ),
        )

    def scenario(self, launcher: Launcher) -> Scenario:
        return self._scenario

    def run(self, settings: Settings, head: Tree, base: Tree | None, watcher: comparison.Watcher) -> Outcome:
        watcher.begin(self._scenario.id)
        watcher.note("starting its ranks")
        return super().run(settings, head, base, watcher)

    def run_on(self, head: Target, base: Target | None, watcher: comparison.Watcher) -> Outcome:
        if base:
            compared = comparison.compare([self._scenario], base, head, watcher, timed=False)
            records, bases = self._repeatable(compared.scenarios, head), self._repeatable(compared.base_scenarios, base)
            compared = compared.replace(scenarios=records, base_scenarios=bases)
            return self._outcome(records).replace(base_scenarios=bases, findings=compared.findings, comparison=compared)
        watcher.begin(self._scenario.id)
        record = measure(self._scenario, head, watcher.note)
        watcher.advance(f"{record.id} {record.status}")
        return self._outcome(self._repeatable([record], head))

    def _outcome(self, records: tuple[Record, ...]) -> Outcome:
        return Outcome(scenarios=records, adjustments=(), warnings=self._warnings, notes=(_LIMITS,))

    def _repeatable(self, records: Sequence[Record], target: Target) -> tuple[Record, ...]:
        timeout = target.launcher.settings.timeout
        return tuple(
            one.replace(reproduce=reproduce.commands(self._request, one.provenance, timeout)) for one in records
        )
