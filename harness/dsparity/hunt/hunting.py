"""The search itself. What a draw teaches is used a fixed number of draws later, whatever `--jobs` is."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from random import Random

from dsparity.analysis.comparison import Watcher
from dsparity.catalogue.draws import Draw
from dsparity.hunt import drawing, posting, scripts, sorting
from dsparity.hunt.notebook import Finding, Notebook, Promising
from dsparity.runner import races, scheduling
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.runner.shrinking import shrink
from dsparity.schemas.fault import Fault, without_figures
from dsparity.schemas.lines import Lines, add
from dsparity.schemas.record import Record

#: The other jobs go on through so many draws while one failure is being shrunk.
_AHEAD = 40
#: The share of draws that vary a promising one, and the share that is also metered for leaks.
_VARIED, _METERED = 0.5, 0.2
#: Of the draws that come near a listed defect, this share is tried. Most only meet it, and take long to shrink.
_NEAR_A_DEFECT = 0.2
#: Tracing nearly doubles a draw's time, so only one in so many has its lines taken, unless the hunt has an aim.
_TRACED = 3
#: A draw that runs out of time is given so many times as long, before it counts as a hang.
_PATIENCE = 4
#: Its models are small, and shrinking a hang waits this long many times.
_SECONDS_A_JOB = 20.0


def with_patience(target: Target) -> Target:
    """With a hunt's deadline for a job, unless the user has given one."""
    usual = _SECONDS_A_JOB * (3 if target.launcher.place().device == "cuda" else 1)
    return target.with_settings(timeout=target.launcher.settings.timeout or usual)


@dataclass
class _Tried:
    draw: Draw
    record: Record
    lines: Lines
    #: What its failure came to, unless an earlier draw had met it.
    finding: Finding | None


@dataclass
class Hunt:
    target: Target
    notebook: Notebook
    folder: Path
    watcher: Watcher
    #: The lines to aim for.
    near: Lines = field(default_factory=dict)
    #: A failure that this DeepSpeed has too is passed over.
    base: Target | None = None

    def run(self, seconds: float, most_draws: int | None = None) -> None:
        """Draws that have begun are seen to their end. After an interrupt, those are tried again."""
        book, started, before = self.notebook, time.monotonic(), self.notebook.seconds
        book.ahead += map(self._draw, range(book.drawn + len(book.ahead), book.drawn + _AHEAD))
        ready, waiting = SimpleQueue[Draw](), dict[int, _Tried]()
        for draw in book.ahead:
            ready.put(draw)

        def due() -> Iterator[tuple[int, Draw]]:
            for number in itertools.islice(itertools.count(book.drawn), most_draws):
                draw = ready.get()
                if time.monotonic() - started >= seconds:
                    return
                yield number, draw

        for number, tried in scheduling.side_by_side(self._try, due(), scheduling.job_count(self.target.launcher)):
            waiting[number] = tried
            while book.drawn in waiting:
                self._learn(waiting.pop(book.drawn))
                book.ahead = [*book.ahead[1:], self._draw(book.drawn + _AHEAD)]
                book.drawn, book.seconds = book.drawn + 1, before + time.monotonic() - started
                ready.put(book.ahead[-1])
            book.save(self.folder)

    def _draw(self, number: int) -> Draw:
        launcher, promising = self.target.launcher, self.notebook.promising
        random, device = Random(f"{launcher.settings.seed} {number}"), launcher.place().device
        version = self.target.tree.revision.version
        for _ in range(100):
            if promising and random.random() < (0.8 if self.near else _VARIED):
                (parent,) = random.choices(promising, [one.weight for one in promising])
                draw = drawing.varied(parent.draw, random, device)
            else:
                draw = drawing.fresh(random, device)
            if self._is_foreseen(draw) or sorting.meets_a_standing_defect(draw, version, device):
                continue
            if random.random() < _NEAR_A_DEFECT or not sorting.nears_a_standing_defect(draw, version, device):
                break
        return draw

    def _is_foreseen(self, draw: Draw) -> bool:
        return any(drawing.contains(draw, part) for one in self.notebook.findings for part in (one.draw, *one.others))

    def _try(self, numbered: tuple[int, Draw]) -> tuple[int, _Tried]:
        """It reads the notebook only to spare work whose result `_learn` would drop."""
        (number, draw), lines = numbered, Lines()
        self.watcher.begin(f"draw {number + 1}, {len(self.notebook.new)} found")
        traced = lines if self.near or number % _TRACED == 0 else None
        record = self._measure(draw, metered := Random(number).random() < _METERED, traced)
        if any(one.symptom == "deadline" for one in record.faults):  # it may only be slow, as swapping to a disk is
            record = self._measure(draw, metered=False, lines=traced, patience=_PATIENCE)
        fault = sorting.fault_of(record)
        if fault is None or self._fails_on_base(draw, fault, metered):
            return number, _Tried(draw, record, lines, None)
        return number, _Tried(draw, record, lines, self._pursue(draw, fault, record, metered))

    def _fails_on_base(self, draw: Draw, fault: Fault, metered: bool) -> bool:
        if self.base is None:
            return False
        was = measure(draw.scenario("hunt/draw"), self.base, timed=False, metered=metered, counted=False)
        older = sorting.fault_of(was)
        return was.status == "skip" or (older is not None and sorting.manner(older) == sorting.manner(fault))

    def _measure(self, draw: Draw, metered: bool, lines: Lines | None = None, patience: int = 1) -> Record:
        scenario = draw.scenario("hunt/draw")
        target = self.target.with_settings(timeout=patience * self.target.launcher.settings.deadline(scenario))
        return measure(scenario, target, self.watcher.note, timed=False, metered=metered, counted=False, lines=lines)

    def _learn(self, tried: _Tried) -> None:
        book, record, fault = self.notebook, tried.record, sorting.fault_of(tried.record)
        status = "fail" if fault else "pass" if record.status == "fail" else record.status
        book.statuses[status] = book.statuses.get(status, 0) + 1
        if status == "error":
            book.errors.setdefault(without_figures(record.reason)[:200], tried.draw)
        if tried.finding and fault and not self._has_raised(tried.draw, fault):
            self._keep(tried.finding)
        if status == "pass":
            unseen = {file: numbers - book.lines.get(file, set()) for file, numbers in tried.lines.items()}
            aimed = sum(len(numbers & tried.lines.get(file, set())) for file, numbers in self.near.items())
            newly_aimed = sum(len(numbers & unseen.get(file, set())) for file, numbers in self.near.items())
            if (new := sum(map(len, unseen.values()))) or (aimed and len(book.promising) < 200):
                weight = min(new, 20) / 20 + aimed + 20 * newly_aimed
                book.promising.append(Promising(draw=tried.draw, weight=weight))
            add(book.lines, tried.lines)

    def _pursue(self, draw: Draw, fault: Fault, record: Record, metered: bool) -> Finding | None:
        first, control, raises = draw, None, fault.symptom == "exception"
        if self._has_raised(draw, fault):
            return None
        if not (raises and (sorting.standing(record) or sorting.is_refusal(fault))):  # its words show it
            by_metering = metered and not sorting.fault_of(self._measure(draw, metered=False))
            draw, fault, record, control = self._shrunk(draw, fault, record, by_metering)
        cause, higher = sorting.cause(draw, fault), drawing.at_stages_up_to(draw, first)
        defect = sorting.standing(record)
        sort: sorting.Sort = "standing" if defect else "refused" if sorting.is_refusal(fault) else "new"
        finding = Finding(
            sort=sort, cause=cause, draw=draw, others=higher, fault=fault, defect=defect, provenance=record.provenance
        )
        if sort == "new" and not self._found(cause):
            self.watcher.note("trying its script")
            if fault.kind == "race":  # a script would show it only by luck
                harm = next((note for note in record.notes if races.HELD_BACK in note), None)
                finding = finding.replace(confirmed=bool(harm), output=harm or "no order that was tried does harm")
            else:
                finding = scripts.confirm(finding, control, self.target, self.folder / draw.name)
            posting.write(finding, record, self.folder / draw.name)
        return finding

    def _has_raised(self, draw: Draw, fault: Fault) -> bool:
        return fault.symptom == "exception" and self._found(sorting.cause(draw, fault)) is not None

    def _found(self, cause: str) -> Finding | None:
        return next((one for one in self.notebook.findings if one.cause == cause), None)

    def _keep(self, finding: Finding) -> None:
        findings = self.notebook.findings
        if same := self._found(finding.cause):
            findings[findings.index(same)] = same.replace(others=(*same.others, finding.draw, *finding.others))
        else:
            self.watcher.advance(f"{finding.sort}: {finding.draw.name}: {finding.fault.message[:200]}")
            findings.append(finding)

    def _shrunk(
        self, draw: Draw, fault: Fault, record: Record, metered: bool
    ) -> tuple[Draw, Fault, Record, Draw | None]:
        """With the last smaller draw that passed."""
        failed, passed = [(fault, record)], list[Draw]()

        def fails(name: str, rest: Draw) -> bool:
            self.watcher.note(f"trying without {name}")
            tried = self._measure(rest, metered)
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
