"""The search itself. Draws come in rounds, so that `--jobs` does not change what a seed draws."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from dsparity.analysis.comparison import Watcher
from dsparity.catalogue.draws import Draw
from dsparity.hunt import drawing, posting, scripts, sorting
from dsparity.hunt.notebook import Finding, Notebook, Promising
from dsparity.runner import scheduling
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.runner.shrinking import shrink
from dsparity.schemas.fault import Fault, without_figures
from dsparity.schemas.lines import Lines, add
from dsparity.schemas.record import Record

_ROUND = 24
#: The share of draws that vary a promising one, and the share that is also metered for leaks.
_VARIED, _METERED = 0.5, 0.2
#: Tracing nearly doubles a draw's time, so only one in so many has its lines taken, unless the hunt has an aim.
_TRACED = 3


@dataclass
class _Tried:
    draw: Draw
    record: Record
    lines: Lines
    #: What its failure came to, unless the earlier rounds had met it.
    finding: Finding | None


@dataclass
class Hunt:
    target: Target
    notebook: Notebook
    folder: Path
    watcher: Watcher
    #: The lines to aim for.
    near: Lines = field(default_factory=dict)

    def run(self, seconds: float, most_draws: int | None = None) -> None:
        """Until the round in which the time runs out has ended. An interrupted round is drawn again."""
        book, started, before = self.notebook, time.monotonic(), self.notebook.seconds
        last = None if most_draws is None else book.drawn + most_draws
        while time.monotonic() - started < seconds and (last is None or book.drawn < last):
            numbers = range(book.drawn, min(book.drawn + _ROUND, last or book.drawn + _ROUND))
            draws = [(number, self._draw(number)) for number in numbers]
            tried = dict(scheduling.side_by_side(self._try, draws, scheduling.job_count(self.target.launcher)))
            for number in numbers:
                self._learn(tried[number])
            book.drawn, book.seconds = numbers.stop, before + time.monotonic() - started
            book.save(self.folder)

    def _draw(self, number: int) -> Draw:
        launcher, promising = self.target.launcher, self.notebook.promising
        random, gpu = Random(f"{launcher.settings.seed} {number}"), launcher.place().device == "cuda"
        for _ in range(100):
            if promising and random.random() < (0.8 if self.near else _VARIED):
                (parent,) = random.choices(promising, [one.weight for one in promising])
                draw = drawing.varied(parent.draw, random, gpu)
            else:
                draw = drawing.fresh(random, gpu)
            if not (self._is_foreseen(draw) or sorting.meets_a_standing_defect(draw)):
                break
        return draw

    def _is_foreseen(self, draw: Draw) -> bool:
        return any(drawing.contains(draw, part) for one in self.notebook.findings for part in (one.draw, *one.others))

    def _try(self, numbered: tuple[int, Draw]) -> tuple[int, _Tried]:
        """It only reads the notebook, which stays as it is until the round has ended."""
        (number, draw), lines = numbered, Lines()
        self.watcher.begin(f"draw {number + 1}, {len(self.notebook.new)} found")
        traced = lines if self.near or number % _TRACED == 0 else None
        record = self._measure(draw, Random(number).random() < _METERED, traced)
        fault = sorting.fault_of(record)
        return number, _Tried(draw, record, lines, self._pursue(draw, fault, record) if fault else None)

    def _measure(self, draw: Draw, metered: bool, lines: Lines | None = None) -> Record:
        scenario = draw.scenario("hunt/draw")
        return measure(scenario, self.target, self.watcher.note, timed=False, metered=metered, lines=lines)

    def _learn(self, tried: _Tried) -> None:
        book, record, fault = self.notebook, tried.record, sorting.fault_of(tried.record)
        status = "fail" if fault else "pass" if record.status == "fail" else record.status
        book.statuses[status] = book.statuses.get(status, 0) + 1
        if status == "error":
            book.errors.setdefault(without_figures(record.reason)[:200], tried.draw)
        if tried.finding:
            self._keep(tried.finding)
        if status == "pass":
            unseen = {file: numbers - book.lines.get(file, set()) for file, numbers in tried.lines.items()}
            aimed = sum(len(numbers & tried.lines.get(file, set())) for file, numbers in self.near.items())
            newly_aimed = sum(len(numbers & unseen.get(file, set())) for file, numbers in self.near.items())
            if (new := sum(map(len, unseen.values()))) or (aimed and len(book.promising) < 200):
                weight = min(new, 20) / 20 + aimed + 20 * newly_aimed
                book.promising.append(Promising(draw=tried.draw, weight=weight))
            add(book.lines, tried.lines)

    def _pursue(self, draw: Draw, fault: Fault, record: Record) -> Finding | None:
        first, control, raises = draw, None, fault.symptom == "exception"
        if raises and self._found(sorting.cause(draw, fault)):
            return None
        if not (raises and (sorting.standing(draw, fault, record) or sorting.is_refusal(fault))):  # its words show it
            draw, fault, record, control = self._shrunk(draw, fault, record)
        cause, higher = sorting.cause(draw, fault), drawing.at_stages_up_to(draw, first)
        defect = sorting.standing(draw, fault, record)
        sort: sorting.Sort = "standing" if defect else "refused" if sorting.is_refusal(fault) else "new"
        finding = Finding(
            sort=sort, cause=cause, draw=draw, others=higher, fault=fault, defect=defect, provenance=record.provenance
        )
        if sort == "new" and not self._found(cause):
            self.watcher.note("trying its script")
            finding = scripts.confirm(finding, control, self.target, self.folder / draw.name)
            posting.write(finding, record, self.folder / draw.name)
        return finding

    def _found(self, cause: str) -> Finding | None:
        return next((one for one in self.notebook.findings if one.cause == cause), None)

    def _keep(self, finding: Finding) -> None:
        findings = self.notebook.findings
        if same := self._found(finding.cause):
            findings[findings.index(same)] = same.replace(others=(*same.others, finding.draw, *finding.others))
        else:
            self.watcher.advance(f"{finding.sort}: {finding.draw.name}: {finding.fault.message[:200]}")
            findings.append(finding)

    def _shrunk(self, draw: Draw, fault: Fault, record: Record) -> tuple[Draw, Fault, Record, Draw | None]:
        """With the last smaller draw that passed."""
        failed, passed = [(fault, record)], list[Draw]()

        def fails(name: str, rest: Draw) -> bool:
            self.watcher.note(f"trying without {name}")
            tried = self._measure(rest, metered=fault.kind == "memory")
            found = sorting.fault_of(tried)
            if found and sorting.manner(found) == sorting.manner(fault):
                failed.append((found, tried))
                return True
            passed.extend([rest] * (not found and tried.status in ("pass", "fail")))
            return False

        smallest = shrink(draw, drawing.smaller, fails)
        self.watcher.note("")
        return smallest, *failed[-1], min(reversed(passed), key=_distance_from(smallest), default=None)


def _distance_from(draw: Draw) -> Callable[[Draw], int]:
    return lambda other: len(set(other.words) ^ set(draw.words))
