"""Carries a result to another DeepSpeed, where the difference between the two cannot reach it. See docs/gate.md."""

import functools
import threading
from collections.abc import Mapping

from dsparity.analysis.changes import crashed
from dsparity.features.registry import Features
from dsparity.processes.job import Failure
from dsparity.processes.parent import Notify
from dsparity.runner import reproduce
from dsparity.runner.launcher import Launcher, Target
from dsparity.runner.measure import lines_of_import, measure
from dsparity.schemas.lines import Lines, count
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.storage import paths
from dsparity.verdicts.derivation import derived
from dsparity.versions import blocks, sources
from dsparity.versions.blocks import Block
from dsparity.versions.tree import Tree

#: A checkout has these through links, where no line is traced.
_UNTRACED = ("ops/op_builder/", "accelerator/")
_FOR_INFERENCE = ("inference/", "ops/csrc/transformer/inference/")


class Version:
    """One DeepSpeed's sources, and the paths that scenarios are known to take through them."""

    def __init__(self, tree: Tree, launcher: Launcher) -> None:
        self.tree, self.launcher, self.sources = tree, launcher, sources.read(tree.package)
        facts = f"{launcher.series!r} {launcher.parent.python} {sources.of_dsparity()}"
        self.shelf = paths.Shelf(sources.digest({"": facts.encode(), **self.sources}))
        self.blocks = functools.cache(self._blocks)
        self._lock, self._imported = threading.Lock(), Lines()

    def measure(
        self, scenario: Scenario, target: Target, notify: Notify, *, timed: bool, lines: Lines | None = None
    ) -> Record:
        """And keeps its path, unless it ended early: a rank that is killed leaves no lines.

        Tracing slows the compiler, so what compiles is traced only if its lines are asked for. Otherwise it counts as
        having imported every file.
        """
        ran = Lines() if lines is None and not scenario.workload.compiles else lines
        record = measure(scenario, target, notify, timed=timed, lines=ran)
        record = record.replace(metrics=record.metrics.replace(lines_run=count(ran or {}) or None))
        path = frozenset(map(blocks.name_of, self.sources)) if ran is None else self.entered(ran)
        if path and record.settled and not (record.stopped_by or crashed(record)):
            self.shelf.put(scenario, timed, paths.Taken(record=record, blocks=path))
        return record

    def entered(self, lines: Lines) -> frozenset[str]:
        known = (file for file in lines if file in self.sources)
        return frozenset(
            name
            for file in known
            for name, block in self.blocks(file).items()
            if not block.lines.isdisjoint(lines[file])
        )

    def imported(self) -> Lines:
        with self._lock:
            self._imported = self._imported or lines_of_import(self.launcher, self.tree)
        return self._imported

    def _blocks(self, file: str) -> dict[str, Block]:
        return blocks.of_source(file, self.sources[file]) if file in self.sources else {}


class Carrier:
    def __init__(self, base: Version, head: Version, target: Target) -> None:
        """`target` is the head's."""
        self.base, self.head, self._target = base, head, target
        files = [name for name in base.sources | head.sources if base.sources.get(name) != head.sources.get(name)]
        python = [name for name in files if name.endswith(".py")]
        #: By file, the base's blocks that the head has changed or lacks.
        self._changed = {file: found for file in python if (found := _changed(base.blocks(file), head.blocks(file)))}
        self._blocks = frozenset().union(*self._changed.values())
        #: Why every scenario must run.
        self.doubt = self._doubt(files)

    @classmethod
    def between(cls, base: Target, head: Target) -> "Carrier":
        return cls(Version(base.tree, base.launcher), Version(head.tree, head.launcher), head)

    def carried(self, scenario: Scenario, *, timed: bool) -> tuple[Record, Record] | None:
        """The base's record and the head's. None where the scenario must run, or has not yet run on the base."""
        taken = None if self.doubt else self.base.shelf.get(scenario, timed)
        if taken is None or self.reaches(scenario, taken.blocks):
            return None
        was, settings = taken.record, self._target.launcher.settings
        before, after = (_of_tree(was, version.tree, settings.timeout) for version in (self.base, self.head))
        after = after.replace(carried_from=was.carried_from or was.provenance.deepspeed)
        if before.status != after.status:  # a listed defect begins or ends between the two
            return None
        if not self.head.shelf.get(scenario, timed):
            self.head.shelf.put(scenario, timed, taken.replace(record=after))
        return before, after

    def _doubt(self, files: list[str]) -> str | None:
        if self.base.launcher.parent != self.head.launcher.parent:
            return "the two run in different environments"
        if untraced := sorted(filter(self._is_untraced, files)):
            return f"{untraced[0]} has changed, and no trace shows what runs it"
        if isinstance(self._target.parent, Failure):
            return "HEAD cannot be imported"
        if not self._blocks:
            return None
        at_import = self._at_import
        file = next((file for file, names in sorted(self._changed.items()) if not at_import.isdisjoint(names)), None)
        return "BASE cannot be imported" if not at_import else file and f"what {file} runs on import has changed"

    @functools.cached_property
    def _at_import(self) -> frozenset[str]:
        return self.base.entered(self.base.imported())

    def reaches(self, scenario: Scenario, entered: frozenset[str]) -> bool:
        workload = scenario.workload
        in_sight = isinstance(workload, Training) and all(feature.is_traced for feature in Features(workload))
        if in_sight and not workload.compiles:
            return not entered.isdisjoint(self._blocks)
        # Some of its code runs where no tracer sees it, so any file that it has imported counts.
        return any(blocks.name_of(file) in entered | self._at_import for file in self._changed)

    def _is_untraced(self, file: str) -> bool:
        """A file that was absent or empty has left no line."""
        if (
            file.endswith(".py")
            and (outermost := self.base.blocks(file).get(blocks.name_of(file)))
            and outermost.meaning
        ):
            return file.startswith(_UNTRACED)
        return not file.startswith(_FOR_INFERENCE)


def _changed(before: Mapping[str, Block], after: Mapping[str, Block]) -> frozenset[str]:
    return frozenset(
        name for name, block in before.items() if name not in after or after[name].meaning != block.meaning
    )


def _of_tree(record: Record, tree: Tree, timeout: float | None) -> Record:
    """The same sources may be named in another way than when it was measured."""
    provenance = record.provenance.replace(deepspeed=tree.revision)
    return derived(record.replace(provenance=provenance, reproduce=reproduce.commands(record.id, provenance, timeout)))
