"""Reuses a result for another DeepSpeed, where the difference between the two cannot reach it. See docs/gate.md."""

import functools
import importlib.metadata
import os
import re
import threading
from collections.abc import Mapping

from dsparity.analysis.changes import crashed
from dsparity.processes.job import Failure
from dsparity.processes.parent import Notify
from dsparity.runner import reproduce
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import Launcher, Target
from dsparity.runner.measure import lines_of_import, measure
from dsparity.runner.rehearsal import rehearse
from dsparity.runner.requirements import require
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.lines import UNSEEN, Lines, count
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario, Workload
from dsparity.schemas.training import Training
from dsparity.storage.traces import Trace, Traces
from dsparity.training.features.registry import Features
from dsparity.verdicts.derivation import derived
from dsparity.versions import functions, marks, sources, statements
from dsparity.versions.functions import Part
from dsparity.versions.tree import Tree

#: A checkout has these through links, where no line is traced.
_UNTRACED = ("ops/op_builder/", "accelerator/")
_OF_LIBRARIES = re.compile(r"(PY)?TORCH|CUDA|CUBLAS|NCCL|GLOO|OMP_|MKL_|DS_|DEEPSPEED|ACCELERATE|TRANSFORMERS")


class Version:
    """One DeepSpeed's sources, and the paths that scenarios are known to take through them."""

    def __init__(self, tree: Tree, launcher: Launcher) -> None:
        self.tree, self.launcher, self.sources = tree, launcher, sources.read(tree.package)
        self.traces = Traces(sources.digest({"": self._surroundings().encode(), **self.sources}))
        self._tracing = threading.Lock()

    def measure(
        self, scenario: Scenario, target: Target, notify: Notify, *, timed: bool, lines: Lines | None = None
    ) -> Record:
        """And keeps its path, unless it ended early: a rank that is killed leaves no lines."""
        followed = is_followed(scenario, timed)
        ran = Lines() if lines is None and followed else lines
        record = measure(scenario, target, notify, timed=timed, lines=ran)
        record = record.replace(metrics=record.metrics.replace(lines_run=count(ran or {}) or None))
        if record.settled and not (record.stopped_by or crashed(record)):
            parts = self.entered(ran) if ran and followed else None
            self.traces.put(scenario, timed, Trace(record=record, parts=parts))
        return record

    def entered(self, lines: Lines) -> frozenset[str] | None:
        """None if it may be any part."""
        if UNSEEN in lines:
            return None
        return frozenset(
            name for file in lines for name, part in self.parts(file).items() if not lines[file].isdisjoint(part.lines)
        )

    def imported(self) -> Lines:
        with self._tracing:
            if (found := self.traces.get_import()) is None:
                found = lines_of_import(self.launcher, self.tree)
                if found and UNSEEN not in found:
                    self.traces.put_import(found)
        return found

    def parts(self, file: str) -> Mapping[str, Part]:
        return functions.of_source(file, self.sources[file]) if file in self.sources else {}

    def _surroundings(self) -> str:
        """All but the sources that a path or a result can depend on."""
        launcher, text = self.launcher, b"".join(self.sources.values()).decode(errors="replace")
        quoted = set(re.findall(r"""["']([A-Z][A-Z0-9_]+)["']""", text))
        variables = sorted(one for one in os.environ.items() if one[0] in quoted or _OF_LIBRARIES.match(one[0]))
        packages = sorted({f"{one.name}=={one.version}" for one in importlib.metadata.distributions()})
        own = sources.of_dsparity(), self.tree.revision.version
        return repr((launcher.series, launcher.parent.python, launcher.settings.timeout, own, variables, packages))


class Reuse:
    def __init__(self, base: Version, head: Version, target: Target) -> None:
        """`target` is the head's."""
        self.base, self.head, self._target = base, head, target
        self._files = [name for name in base.sources | head.sources if base.sources.get(name) != head.sources.get(name)]
        python = [name for name in self._files if name.endswith(".py")]
        #: By file, the base's parts that the head has changed or lacks.
        self._changed = {file: found for file in python if (found := _changed(base.parts(file), head.parts(file)))}
        self._parts = frozenset().union(*self._changed.values())

    @classmethod
    def between(cls, base: Target, head: Target) -> "Reuse":
        return cls(Version(base.tree, base.launcher), Version(head.tree, head.launcher), head)

    def records(self, scenario: Scenario, *, timed: bool) -> tuple[Record, Record] | None:
        """The base's record and the head's. None where the scenario must run, or has not yet run on the base."""
        trace = self.base.traces.get(scenario, timed)
        if trace is None or self.reaches(trace.parts) or self.obstacle:
            return None
        if self._files and (trace := self._on_the_head(scenario, timed, trace)) is None:
            return None
        was, settings = trace.record, self._target.launcher.settings
        before, after = (_of_tree(was, version.tree, settings.timeout) for version in (self.base, self.head))
        after = after.replace(carried_from=was.carried_from or was.provenance.deepspeed)
        if before.status != after.status:  # a listed defect begins or ends between the two
            return None
        if not self.head.traces.get(scenario, timed):
            self.head.traces.put(scenario, timed, trace.replace(record=after))
        return before, after

    def reaches(self, entered: frozenset[str] | None) -> bool:
        return bool(self._files) if entered is None else not entered.isdisjoint(self._parts)

    def _on_the_head(self, scenario: Scenario, timed: bool, trace: Trace) -> Trace | None:
        """Its path with the timed and metered steps. None if the head fails in those, or they enter what has changed.

        Up to the first changed part both versions take the same path, so the head can stand for the base.
        """
        workloads = _workloads(scenario, timed)
        try:
            for workload in workloads:
                require(scenario, workload, self._target)
            if trace.rehearsed or not self._parts:
                return trace
            later = self.head.entered(rehearse(scenario, workloads, self._target))
        except (Stopped, HarnessError):  # measuring it says what is wrong
            return None
        if later is None or trace.parts is None or self.reaches(later):
            return None
        trace = trace.replace(parts=trace.parts | later, rehearsed=True)
        self.base.traces.put(scenario, timed, trace)
        return trace

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why every scenario must run. Without one the head's import takes the base's path, and needs no trace."""
        if not (found := self._obstacle()) and (imported := self.base.traces.get_import()):
            moved = {file: self._moved(file, imported[file]) for file in self._files if file in imported}
            self.head.traces.put_import(imported | moved)
        return found

    def _moved(self, file: str, lines: set[int]) -> set[int]:
        """A line of the head's for each part that these of the base's enter."""
        return {self.head.parts(file)[name].lines.start for name in self.base.entered({file: lines}) or ()}

    def _obstacle(self) -> str | None:
        base, head = self.base, self.head
        if base.launcher.parent != head.launcher.parent:
            return "the two run in different environments"
        if base.tree.revision.version != head.tree.revision.version:
            return "the version's number has changed"
        if untraced := sorted(filter(self._is_untraced, self._files)):
            return f"{untraced[0]} has changed, and no trace shows what runs it"
        if isinstance(self._target.parent, Failure):
            return "HEAD cannot be imported"
        if self._files and _set_up(base.tree) != _set_up(head.tree):
            return "the ranks are set up differently for the two"
        if not self._parts:
            return None
        if not (imported := base.imported()) or UNSEEN in imported:
            return "BASE's import could not be traced"
        at_import = base.entered({file: imported[file] for file in self._changed if file in imported}) or frozenset()
        file = next((file for file, names in sorted(self._changed.items()) if not at_import.isdisjoint(names)), None)
        return file and f"what {file} runs on import has changed"

    def _is_untraced(self, file: str) -> bool:
        """A file that was absent or had no statement has left no line."""
        has_lines = file.endswith(".py") and statements.of_source(self.base.sources.get(file, b""))
        return not has_lines or file.startswith(_UNTRACED)


def is_followed(scenario: Scenario, timed: bool) -> bool:
    """Whether its path can be known. A project's check is fitted to each DeepSpeed by reading its sources.

    What needs a GPU's code may run on another device than the one on which the import is traced.
    """
    if scenario.large or scenario.gpu_branches or scenario.family in ("project", "check"):
        return False
    return all(
        isinstance(one, Training) and not one.compiles and all(feature.is_traced for feature in Features(one))
        for one in _workloads(scenario, timed)
    )


def _set_up(tree: Tree) -> tuple[bool, ...]:
    """All that a rank does differently for what the sources say, as opposed to what they do."""
    binds = marks.binds_device(tree, 1), marks.binds_device(tree, 2)
    return *binds, marks.predates_safe_loading(tree.package), tree.mentions("runtime/engine.py", "GradScaler")


def _workloads(scenario: Scenario, timed: bool) -> list[Workload]:
    return [scenario.workload, *([scenario.counterpart] if timed and scenario.counterpart else [])]


def _changed(before: Mapping[str, Part], after: Mapping[str, Part]) -> frozenset[str]:
    return frozenset(name for name, part in before.items() if name not in after or after[name].meaning != part.meaning)


def _of_tree(record: Record, tree: Tree, timeout: float | None) -> Record:
    """The same sources may be named in another way than when it was measured."""
    provenance = record.provenance.replace(deepspeed=tree.revision)
    return derived(record.replace(provenance=provenance, reproduce=reproduce.commands(record.id, provenance, timeout)))
