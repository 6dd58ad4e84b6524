"""All of `compare`: the scenarios that were asked for or picked, and in the time left a hunt near the change."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence

from dsparity.analysis.acknowledgements import Acknowledgement
from dsparity.analysis.comparison import Comparison, Watcher, contrasts, lines_run, lost_verdict
from dsparity.analysis.contrast import Contrast, contrast
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.analysis.reuse import Reuse
from dsparity.analysis.screening import Screening
from dsparity.catalogue import upstream
from dsparity.catalogue.workarounds import WITHOUT
from dsparity.hunt import posting
from dsparity.hunt.crossing import Crossings
from dsparity.hunt.hunting import Hunt, with_patience
from dsparity.hunt.notebook import Notebook
from dsparity.processes.job import Failure
from dsparity.runner import reproduce
from dsparity.runner.launcher import Launcher, Target, emulating
from dsparity.runner.measure import lines_of_import
from dsparity.schemas.lines import Lines, LinesRun, add
from dsparity.schemas.scenario import Scenario
from dsparity.storage.files import cache_dir, write_whole
from dsparity.versions import own_tests

#: A hunt sees its last draws to their end, and a shorter one than this would try next to none.
_SECONDS_OF_A_DRAW = 20.0


class Gate:
    """A comparison under way. With a deadline its scenarios are picked.

    With `explores`, DeepSpeed's own tests and crossings are picked beside them, and the time left is hunted in.
    """

    def __init__(self, scenarios: Sequence[Scenario], deadline: float | None, *, explores: bool) -> None:
        self._scenarios, self._deadline, self._explores = scenarios, deadline, explores
        self._picks: Picks | None = None
        self._crossings: Crossings | None = None
        self._screening: Screening | None = None
        self._found: list[Contrast] = []
        self._dropped: set[str] = set()
        self._regressions: list[Contrast] = []
        self._book = Notebook()
        #: The head's lines that have run, and at the end what that says of the change.
        self._ran = Lines()
        self._lines: LinesRun | None = None

    def run(self, base: Target, head: Target, reuse: Reuse | None, watcher: Watcher) -> Iterator[None]:
        """Yields whenever there is a further result."""
        difference = Difference.between(base.tree.package, head.tree.package)
        of_import = functools.cache(lambda: lines_of_import(head.launcher, head.tree))
        if self._deadline is not None and difference.touches_imports:  # so that the screening can stop tracing
            add(self._ran, of_import())
        for one in self._contrasts(base, head, difference, reuse, watcher):
            if self._crossings and one.head.id in self._crossings and _says_nothing(one):
                self._dropped.add(one.head.id)
                self._crossings.halve(one.head.id)
            else:
                add(self._ran, one.lines)
                self._found.append(one)
                yield
        left = (self._deadline or 0.0) - time.monotonic() - _SECONDS_OF_A_DRAW
        can_hunt = self._explores and difference.training and not isinstance(head.parent, Failure)
        if can_hunt and left > _SECONDS_OF_A_DRAW:
            with contextlib.ExitStack() as stack:
                is_emulated = difference.is_for_gpus and head.launcher.emulates_at_need
                old, new = (stack.enter_context(emulating(one)) if is_emulated else one for one in (base, head))
                self._regressions += _hunted(old, new, difference.first_lines, left, self._book, watcher)
        ran = [self._ran, self._book.lines, *(one.lines for one in self._regressions)]
        self._lines = lines_run(ran, difference, of_import)

    def _contrasts(
        self, base: Target, head: Target, difference: Difference, reuse: Reuse | None, watcher: Watcher
    ) -> Iterator[Contrast]:
        of = functools.partial(
            contrasts, base=base, head=head, watcher=watcher, reuse=reuse, past_defects=True, emulates=True
        )
        if (deadline := self._deadline) is None:
            yield from of(self._scenarios)
            return
        folder = own_tests.folder_of(own_tests.older_first(base.tree, head.tree)[0]) if self._explores else None
        tests = list(upstream.scenarios(folder)) if folder else []
        runnable = [one for one in (*self._scenarios, *(one for one, _ in tests)) if _can_run(one, head.launcher)]
        words = {one.id: test.words for one, test in tests}
        self._picks = picks = Picks(difference, runnable or self._scenarios, deadline, words)
        self._crossings = crossings = Crossings(picks, (base, head))

        def learn(name: str, has_judged: bool) -> None:
            picks.learn(name, has_judged)
            if has_judged and self._explores:
                crossings.offer(name)

        def passed(name: str) -> None:
            learn(name, True)
            picks.put_off(crossings.inside(name))

        if self._explores:
            crossings.pile()

        self._screening = screening = Screening(head, passed, difference, self._ran)
        of = functools.partial(of, screening=screening, reached=picks.enters_the_change)
        for one in of(crossings.between_picks()):
            learn(one.head.id, one.has_judged)
            inside, has_passed = crossings.inside(one.head.id), one.head.status == "pass"
            if one.is_worse:  # so that a finding names its cause
                screening.for_costs.update(inside if has_passed else ())
                picks.suspect(inside)
            elif has_passed:
                picks.put_off(inside)
            yield one
        while crossings.are_waiting:  # those that the last results have called for
            yield from of(iter(crossings))
        unmetered = [one for one in screening.passed.values() if one.has_steps]
        yield from of(one for one in unmetered if picks.has_time_for(one.id))

    def comparison(self, accepted: Sequence[Acknowledgement]) -> Comparison:
        picks, by_id = self._picks, {one.head.id: one for one in self._found}
        due = [one.id for one in (picks.started if picks else () if self._deadline else self._scenarios)]
        crossed = self._crossings.started if self._crossings else ()
        due += [name for name in crossed if name not in self._dropped]
        place = {name: index for index, name in enumerate(due)}
        found = sorted(self._found, key=lambda one: place.get(one.head.id.partition(WITHOUT)[0], len(due)))
        found += self._regressions
        passed = tuple(name for name in list(self._screening.passed if self._screening else ()) if name not in by_id)
        whole = Comparison.of(found, accepted, [name for name in due if name not in by_id and name not in passed])
        left_out = tuple(picks.chances) if picks else ()
        return whole.replace(lines=self._lines, left_out=left_out, passed_on_head=passed, hunted=self._book.drawn)


def _says_nothing(found: Contrast) -> bool:
    """Of a crossing that the base does not pass, which may be a training that dsparity cannot judge."""
    is_worse = found.base.status != "skip" and found.is_worse
    return not (found.base.status == "pass" or is_worse or lost_verdict(found.base, found.head))


def _can_run(scenario: Scenario, launcher: Launcher) -> bool:
    device = launcher.place().device
    has_branches = device != "cpu" or launcher.emulates_at_need
    return device == "cuda" or not (scenario.cuda_only or (scenario.gpu_branches and not has_branches))


def _hunted(
    base: Target, head: Target, near: Lines, seconds: float, book: Notebook, watcher: Watcher
) -> Iterator[Contrast]:
    """The trainings that fail on the head and not on the base. A project file in the cache repeats each."""
    with head.launcher.parent.folder() as folder:
        Hunt(with_patience(head), book, folder, watcher, near, base=with_patience(base)).run(seconds)
    for draw in (one.draw for one in book.findings):
        file = cache_dir("configs") / draw.name / "dsparity.toml"
        write_whole(file, posting.as_toml(draw))
        words = ["run", "-k", f"project/{draw.name}"]
        request = reproduce.Request(words, [str(file.parent)], [f"DSPARITY_PROJECT={file}"])
        found = contrast(draw.scenario(f"hunt/{draw.name}"), base, head, watcher.note)
        commands = reproduce.commands(request, found.head.provenance, head.launcher.settings.timeout)
        yield found.replace(head=found.head.replace(reproduce=commands))
