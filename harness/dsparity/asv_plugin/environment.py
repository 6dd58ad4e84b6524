"""The environment that asv runs benchmarks in: this Python, with a commit's sources imported in a warm parent.

Nothing is built or installed, so no commit reinstalls torch, and torch is imported once for a whole range.
"""

import atexit
import contextlib
import functools
import sys
from pathlib import Path
from typing import Any, NoReturn

from asv import runner, util
from asv.environment import Environment
from asv.runner import Spawner

from dsparity.analysis.reuse import Reuse, Version
from dsparity.asv_plugin import spawning
from dsparity.asv_plugin.orders import CommitOrder, TrackOrder, settings_from_environment, suite_from_environment
from dsparity.asv_plugin.refusals import as_asv_errors
from dsparity.asv_plugin.repository import ChosenRepository
from dsparity.runner import scheduling
from dsparity.runner.launcher import Launcher, open_launcher, open_target
from dsparity.runner.plan import soonest_first
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.selection import catalogue, select
from dsparity.storage import results as store
from dsparity.versions import environments, specs
from dsparity.versions.tree import Tree

#: Holds what lasts as long as the asv command does.
UNTIL_EXIT = contextlib.ExitStack()
atexit.register(UNTIL_EXIT.close)


@functools.cache
def _launcher(pins: str) -> Launcher:
    if order := TrackOrder.received():
        return order.launcher
    found = environments.pins_of(pins)
    return UNTIL_EXIT.enter_context(
        open_launcher(settings_from_environment(), environments.interpreter(found) if found else None)
    )


def _measure_ahead(order: CommitOrder, neighbour: Tree | None, reusing: bool) -> None:
    """asv asks for one scenario at a time. Under `track`, its benchmarks take the records that are there."""
    target, launcher, stored = order.target, order.target.launcher, order.record_folder
    chosen = [one for one in catalogue().values() if one.id in order.selected]
    missing = [one for one in chosen if not stored.settled(one, launcher.settings, reusing)]
    version = Version(target.tree, launcher) if reusing and missing else None
    reuse = Reuse(Version(neighbour, launcher), version, target) if version and neighbour else None

    def obtain(scenario: Scenario) -> Record:
        both = reuse.records(scenario, timed=True) if reuse else None
        return both[1] if both else order.measure(scenario, version)

    for record in scheduling.side_by_side(obtain, soonest_first(missing), scheduling.job_count(launcher)):
        stored.keep(record)


def install() -> None:
    usual = runner.get_spawner

    def get_spawner(env: Environment, benchmark_dir: str, launch_method: str | None) -> Spawner:
        is_ours = isinstance(env, WarmEnvironment)
        return env.spawner(benchmark_dir) if is_ours else usual(env, benchmark_dir, launch_method)

    runner.get_spawner = get_spawner


class WarmEnvironment(Environment):
    tool_name = "dsparity"

    def __init__(self, conf: Any, _python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]) -> None:
        order = TrackOrder.received()
        with as_asv_errors():
            self._selected = frozenset(
                order.selected if order else (one.id for one in select(suite_from_environment()))
            )
            pins = {name: version for name, version in requirements.items() if version}
            if "deepspeed" in pins:
                raise util.UserError("DeepSpeed comes from the commits: leave it out of the matrix")
            self._launcher = _launcher(environments.spec_of(pins))
            series = self._launcher.series
            self._series = series.replace(facts=pins | series.facts)
        if tagged_env_vars:
            raise util.UserError("dsparity's environment takes only packages in its matrix: set variables in the shell")
        self._resume, self._reusing = order is not None, order is not None and order.reusing
        #: The commit that was installed before this one, or else its parent.
        self._neighbour: Tree | None = None
        self._results = Path(conf.results_dir).absolute()
        self._listed = self._selected | store.stored_ids(self._results)
        self._imported = UNTIL_EXIT.enter_context(contextlib.ExitStack())
        self._commit: str | None = None
        self._order: CommitOrder | None = None
        self._requirements = dict(self._series.facts)
        super().__init__(conf, self._series.python, self._requirements, tagged_env_vars)

    @property
    def name(self) -> str:
        return self._series.name

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit

    def create(self) -> None:
        """There is nothing to create."""

    def install_project(self, conf: Any, repo: ChosenRepository, commit_hash: str) -> None:
        if commit_hash == self._commit:
            return
        self._imported.close()
        with as_asv_errors():
            near = self._reusing and (self._commit or repo.source.find(f"{commit_hash}^"))
            self._neighbour = specs.tree_at(repo.source, near) if near and self._has_results(near) else None
            target = self._imported.enter_context(open_target(self._launcher, specs.tree_at(repo.source, commit_hash)))
        record_folder = store.RecordFolder.of(self._results, self._series, commit_hash)
        self._order = CommitOrder(
            target=target,
            record_folder=record_folder,
            selected=self._selected,
            listed=self._listed,
            resume=self._resume,
        )
        self._commit = commit_hash
        self._set_commit_hash(commit_hash)

    def _has_results(self, commit: str) -> bool:
        return store.RecordFolder.of(self._results, self._series, commit).folder.exists()

    def spawner(self, benchmark_dir: str) -> Spawner:
        """By now asv has saved its list of benchmarks, without which a folder that was cut off holds no results."""
        CommitOrder.current = self._order
        if self._order and self._resume:
            _measure_ahead(self._order, self._neighbour, self._reusing)
        return spawning.InProcess(self, benchmark_dir)

    def run(self, args: list[str], **options: Any) -> Any:
        if args[1:2] != ["discover"]:
            return util.check_output([sys.executable, *args], **options)
        CommitOrder.current = self._order
        said, status = spawning.discover(*args[2:])
        if status:
            raise util.UserError(said)
        return said

    def __reduce__(self) -> NoReturn:
        raise util.UserError("dsparity builds nothing, so --parallel has no use: leave it out")
