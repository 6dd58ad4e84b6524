"""Keeps the records of known defects up to date: `make defect NAME=...`, `make ranges` and `make findings`."""

import contextlib
import functools
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from dsparity.defects import defect, releases, settings
from dsparity.defects.defect import OUTPUT, RECORD, SCRIPT, Defect
from dsparity.defects.releases import COVERED, PINNED, Span, release_of
from dsparity.defects.trigger import Bounds, Trigger, Value
from dsparity.processes.job import Failure, Process
from dsparity.report import findings
from dsparity.runner import expected_defects, scheduling
from dsparity.runner.launcher import Launcher, Target, emulating, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.base import Data
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.verdicts import figures
from dsparity.verdicts.derivation import derived
from dsparity.versions import specs
from trials import CHECKOUT

PAGE = CHECKOUT / "docs" / "findings.md"
#: By release, whether it has the defect.
Seen = dict[str, bool]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class Reproduction(Data):
    #: None if the script broke.
    is_present: bool | None
    #: What it printed, or why it broke.
    output: str


def reproduce(one: Defect, target: Target, seconds: float = 600) -> Reproduction:
    """Forks its script from the warm parent. One that needs GPUs runs on the emulated device."""
    needs_gpus = "needs two GPUs" in (one.folder / SCRIPT).read_text()
    process = Process(name=one.name, entry="dsparity.defects.execution:execute", payload=str(one.folder / SCRIPT))
    with emulating(target) if needs_gpus else contextlib.nullcontext(target) as own:
        if isinstance(own.parent, Failure):
            return Reproduction(is_present=None, output=own.parent.message)
        outcome = own.parent.run([process], seconds)
    if outcome.failure:
        return Reproduction(is_present=None, output=outcome.failure.detail or outcome.failure.message)
    return Reproduction.model_validate(outcome.values[0])


def shown_in_scenario(one: Defect, target: Target) -> bool | None:
    """A scenario copes with older releases than a script does. None if another fault hides the defect."""
    scenario = catalogue().get(one.shown_by) or plainest_scenario(one.name, one.releases[-1].introduced)
    if scenario is None:
        return None
    record = measure(scenario, target, timed=False, metered=one.effect in ("memory", "traffic"), controlled=False)
    patterns = [*one.patterns, *(pattern for trigger in one.triggers for pattern in trigger.patterns)]
    if any(pattern.fits(fault) for pattern in patterns for fault in record.faults):
        return True
    stop = record.evidence.stop
    return False if record.status == "pass" or (stop and stop.cause == "version") else None


def is_in(release: str, one: Defect, target: Target) -> bool | None:
    if predates(release, one):
        return False
    found = None if one.shown_by else reproduce(one, target).is_present
    return shown_in_scenario(one, target) if found is None else found


def seen_in(spans: Sequence[Span], order: Sequence[str]) -> Seen:
    """What a record's bounds say was measured."""
    seen: Seen = {}
    for span in spans:
        for bound, release, has_it in (("introduced", span.introduced, True), ("fixed", span.fixed, False)):
            if release:
                seen[release] = has_it
                if bound not in span.unmeasured and (place := order.index(release)):
                    seen[order[place - 1]] = not has_it
    return seen if spans[-1].fixed else {COVERED[-1]: True} | seen


def spans_of(seen: Seen, order: Sequence[str]) -> list[Span]:
    """A release between two that agree is taken to be like them."""
    spans: list[Span] = []
    for place, release in enumerate(order):
        is_open = bool(spans) and spans[-1].fixed is None
        if seen.get(release, is_open) == is_open:
            continue
        unmeasured = ("fixed" if is_open else "introduced",) if place and order[place - 1] not in seen else ()
        if is_open:
            spans[-1] = spans[-1].replace(fixed=release, unmeasured=(*spans[-1].unmeasured, *unmeasured))
        else:
            spans.append(Span.model_validate({"introduced": release, "unmeasured": unmeasured}))
    return spans


def is_in_doubt(release: str, seen: Seen) -> bool:
    """Whether it is newer than the records, or its nearest measured neighbours do not agree."""
    older = [seen[one] for one in sorted(seen, key=release_of) if release_of(one) < release_of(release)]
    newer = [seen[one] for one in sorted(seen, key=release_of) if release_of(one) > release_of(release)]
    if release in seen or release not in COVERED:
        return release not in seen
    return bool(newer) and (older[-1] if older else False) != newer[0]


def predates(release: str, one: Defect) -> bool:
    """Whether each of its triggers needs a feature that the release lacks, so that no script can run there."""
    return all(settings.lacking(example(trigger), release) for trigger in one.triggers)


def example(trigger: Trigger) -> dict[str, Value]:
    """The settings of a config that meets it. A key that only excludes values is left at its default."""
    config: dict[str, Value] = {}
    for key, wanted in trigger.config.items():
        if not isinstance(wanted, Bounds):
            config[key] = wanted[len(wanted) // 2] if isinstance(wanted, tuple) else wanted
        elif wanted.above is not None:
            config[key] = int(wanted.above) + 1
    return config


def halving(order: Sequence[str]) -> Iterator[str]:
    """The ends, and then the middle of each gap: so one pass over them bisects every defect at once."""
    yield from (order[-1], order[0])
    gaps = [(0, len(order) - 1)]
    for low, high in gaps:
        if high - low > 1:
            yield order[middle := (low + high) // 2]
            gaps += [(low, middle), (middle, high)]


def write_spans(one: Defect, spans: Sequence[Span]) -> None:
    tables = (
        ", ".join(f"{key} = {json.dumps(value)}" for key, value in span.model_dump(exclude_defaults=True).items())
        for span in spans
    )
    line = f"releases = [{', '.join(f'{{ {table} }}' for table in tables)}]"
    file = one.folder / RECORD
    file.write_text(re.sub(r"^releases = \[.*?\]$", line, file.read_text(), count=1, flags=re.MULTILINE | re.DOTALL))


def measure_ranges(defects: Sequence[Defect], launcher: Launcher, order: Sequence[str], tried: Sequence[str]) -> None:
    """The search for a first release ends at one in which another fault hides the defect."""
    seen = {one.name: seen_in(one.releases, order) for one in defects}
    hidden: dict[str, Seen] = {one.name: {} for one in defects}

    def settle(release: str, target: Target, one: Defect) -> str:
        found = is_in(release, one, target)
        if found is not None:
            seen[one.name][release] = found
            write_spans(one, spans_of(seen[one.name], order))
        elif release_of(release) < release_of(one.releases[0].introduced):
            hidden[one.name][release] = False
        return f"{release} {one.name} { {True: 'present', False: 'absent', None: 'hidden by another fault'}[found] }"

    for release in tried:
        if due := [one for one in defects if is_in_doubt(release, hidden[one.name] | seen[one.name])]:
            with open_target(launcher, specs.resolve(release, None)) as target:
                jobs = scheduling.job_count(launcher)
                for line in scheduling.side_by_side(functools.partial(settle, release, target), due, jobs):
                    print(line, flush=True)


@app.command()
def ranges(names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Runs the scripts on each release that is newer than the records; or with names, finds those defects' bounds."""
    tags = [] if names else specs.open_repository("releases").lines("tag")
    added = [str(release) for release in sorted(map(release_of, tags)) if release > release_of(COVERED[-1])]
    order = [*COVERED, *added]
    chosen = [_named(name) for name in names] if names else defect.listed()
    own = [one for one in chosen if one.package == "deepspeed"]
    with open_launcher(Settings(device="cpu")) as launcher:
        measure_ranges(own, launcher, order, list(halving(COVERED)) if names else added)
    if added:
        listing = "".join(f'    "{release}",\n' for release in order)
        text = re.sub(r"(?<=covered = \[\n).*(?=\])", listing, releases.FILE.read_text(), flags=re.DOTALL)
        releases.FILE.write_text(text)
    # In a new process, since this one has read the list of releases.
    subprocess.run([sys.executable, "-m", "trials.defects", "page"], check=True)


@app.command()
def add(name: str) -> None:
    """Runs a defect's script and its scenarios, and records the output and the figures in its folder."""
    one = _named(name)
    spec = None if one.stands else one.releases[-1].introduced
    with open_launcher(Settings()) as launcher, open_target(launcher, specs.resolve(spec, None)) as target:
        if not one.shown_by:
            found = reproduce(one, target)
            print(found.output, end="")
            if not found.is_present:
                raise SystemExit(f"{one.folder / SCRIPT} did not exit 1 on DeepSpeed {spec or PINNED}")
            (one.folder / OUTPUT).write_text(found.output)
        for scenario in catalogue().values() if one.stands else ():
            if name in _expected(scenario, PINNED):
                figures.keep(record := measure(scenario, target, timed=False), name)
                print(f"{scenario.id}: {(record := derived(record)).status}: {record.reason}", *record.notes)
    page()


@app.command()
def page() -> None:
    """Writes docs/findings.md from the records."""
    PAGE.write_text(findings.page(defect.listed()))


def _expected(scenario: Scenario, release: str) -> list[str]:
    return expected_defects.names(scenario, release, "emulated" if scenario.gpu_branches else "cpu")


@functools.cache
def plainest_scenario(name: str, release: str) -> Scenario | None:
    scenarios = sorted((one for one in catalogue().values() if not one.cuda_only), key=lambda one: len(one.id))
    return next((one for one in scenarios if name in _expected(one, release)), None)


def _named(name: str) -> Defect:
    if not (defect.DATABASE / name / RECORD).is_file():
        raise typer.BadParameter(f"{defect.DATABASE / name} has no {RECORD}")
    return defect.read(defect.DATABASE / name)


if __name__ == "__main__":
    app()
