"""A comparison in words, in the order in which it is read. The terminal, Markdown and JUnit each lay this out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dsparity.analysis.causes import by_cause
from dsparity.analysis.changes import Change, Growth
from dsparity.analysis.comparison import Comparison, lost_verdict
from dsparity.defects.defect import listed
from dsparity.report import units
from dsparity.schemas.lines import LinesRun
from dsparity.schemas.provenance import Revision
from dsparity.schemas.record import Record, typical

ADVICE = (
    "These times could not be told apart from noise, and do not affect the exit status. "
    "Stop other work on the machine, or use a quieter one, and compare these scenarios again with -k."
)

#: Lines of detail in one entry.
_MOST_LINES = 6
_MOST_FUNCTIONS = 15
#: With the kind's own name, which an acknowledgement and `--kind` take.
_LABELS = {"parity": "wrong numbers (parity)", "lost": "no longer judged (lost)"}
_UNITS: dict[str, Callable[[float], str]] = {
    "step_seconds": units.duration,
    "step_work": lambda value: f"{units.duration(value / 1e6)} of estimated CPU work",
    "python_calls": "{:,.0f} Python calls".format,
    "traffic_bytes": "{:,.0f} bytes".format,
    "traffic_calls": "{:,.0f} calls".format,
    "error": "a relative error of {:.2g}".format,
    "gathered_share": "{:.0%}".format,
}


@dataclass(frozen=True)
class Entry:
    """One cause."""

    label: str
    scenarios: tuple[str, ...]
    lines: tuple[str, ...]
    command: str | None = None

    @property
    def words(self) -> str:
        return _LABELS.get(self.label, self.label)

    @property
    def title(self) -> str:
        where = self.scenarios[0] if len(self.scenarios) == 1 else units.counted(len(self.scenarios))
        return f"{self.words}: {where}"


@dataclass(frozen=True)
class Section:
    title: str
    entries: Sequence[Entry]
    #: Whether it decides the exit status.
    alarming: bool = False
    advice: str | None = None


def name_of(revision: Revision) -> str:
    if revision.spec is None or revision.spec == revision.version:
        return revision.version
    return f"{revision.spec[:8] if revision.spec == revision.commit else revision.spec} ({revision.version})"


def heading(comparison: Comparison) -> str:
    if not comparison.scenarios:
        return "Interrupted before any scenario ended"
    base, head = comparison.base_scenarios[0].provenance, typical(comparison.scenarios).provenance
    versions = f"{name_of(base.deepspeed)} -> {name_of(head.deepspeed)}"
    return f"DeepSpeed {versions}, torch {head.stack.torch}, {head.placement.words}, seed {head.seed}"


def describe(change: Change) -> str:
    if isinstance(change.base, str) or isinstance(change.head, str):
        reason = f"on BASE, {change.reason}" if change.direction == "better" else change.reason
        named = (f"; the known defect {one.name} ({one.affected})" for one in listed() if one.name in change.defects)
        statuses = f"{change.base} on both sides" if change.base == change.head else f"{change.base} -> {change.head}"
        is_further = change.base == change.head and change.direction == "worse"
        return f"{statuses}{', and HEAD has a further fault' if is_further else ''}: {reason}{''.join(named)}"
    show = _UNITS.get(change.measure, lambda value: units.size(round(value)))
    factor = change.factor
    size = ""
    if factor and change.measure != "step_seconds":
        size = f" ({factor:.3g}x)" if factor >= 2 else f" ({(factor - 1) * 100:+.3g}%)"
    where = "".join(f"; {_place(growth)}" for growth in change.where)
    return f"{show(change.base)} -> {show(change.head)}{size}: {change.reason}{where}"


def _place(growth: Growth) -> str:
    phase = {"": "outside the three phases", "start": "at initialize"}.get(growth.phase, f"in {growth.phase}")
    return f"{growth.share:.0%} of it {phase}, {f'in {growth.function}' if growth.function else 'outside DeepSpeed'}"


def sections(comparison: Comparison) -> list[Section]:
    repeats = {record.id: record.reproduce["native"] for record in comparison.scenarios}
    accepted = [
        Entry(entry.label, entry.scenarios, (*entry.lines, f"because: {because}"))
        for because in dict.fromkeys(change.because for change in comparison.acknowledged)
        for entry in _entries(change for change in comparison.acknowledged if change.because == because)
    ]
    unused = [Entry(excuse.kind, (excuse.scenario,), (excuse.reason,)) for excuse in comparison.unused_acknowledgements]
    unsure = [Entry("time", (timing.scenario,), (timing.reason,)) for timing in comparison.inconclusive]
    unreached = [Entry("interrupted", comparison.unmeasured, ())] if comparison.unmeasured else []
    pairs = comparison.pairs
    skipped = [("skip", head) for base, head in pairs if base.status == head.status == "skip"]
    lacking = [("skip on HEAD", head) for base, head in pairs if head.is_skipped_by_machine and base.status != "skip"]
    errors = [(f"error on {side}", record) for side, record in comparison.errors]
    unjudged = [
        ("unjudged on HEAD", head)
        for base, head in pairs
        if head.status == "unjudged" and (head.is_users or lost_verdict(base, head))
    ]
    found = [
        Section("Worse", _entries(comparison.findings, repeats), alarming=True),
        Section("Not compared", _by_reason(errors + unjudged) + unreached, alarming=True),
        Section("Inconclusive", unsure, advice=ADVICE),
        Section("Acknowledged", accepted),
        Section("Fixed or cheaper", _entries(comparison.mended)),
        Section("Broken on both sides", _entries(comparison.standing)),
        Section("New on HEAD", _entries(comparison.new)),
        Section("Skipped for what this machine lacks", _by_reason(lacking)),
        Section("Skipped on both sides", _by_reason(skipped)),
        Section("Acknowledgements that matched nothing", unused),
    ]
    return [section for section in found if section.entries]


def lines_run(lines: LinesRun | None) -> tuple[str, list[str]] | None:
    """A sentence, and a line for each function with a changed statement that did not run."""
    if lines is None or not (lines.touched or lines.native):
        return None
    sentence = f"This change touches {units.counted(lines.touched, 'line')} of training code"
    if missed := lines.touched - lines.ran:
        sentence += f"; {lines.ran} ran; {'this one' if missed == 1 else f'these {missed}'} did not"
    elif lines.touched:
        sentence += "; all ran"
    most_first = sorted(lines.missed, key=lambda one: -len(one.lines))
    details = [f"{one.file}, {one.function}: {some(one.lines)}" for one in most_first[:_MOST_FUNCTIONS]]
    if len(most_first) > _MOST_FUNCTIONS:
        details.append(f"and {len(most_first) - _MOST_FUNCTIONS} more functions, which --json has")
    if lines.native:
        details.append(f"not traced, being native: {some(lines.native)}")
    return sentence, details


def untested(lines: LinesRun | None) -> str | None:
    if lines is None or lines.ran == lines.touched:
        return None
    return f"{lines.touched - lines.ran} of {units.counted(lines.touched, 'changed line')} did not run"


def not_run(comparison: Comparison) -> str | None:
    if comparison.left_out:
        return (
            f"{units.counted(len(comparison.left_out), 'more scenario')} may reach the change, and did not fit in the "
            f"budget: raise --budget to run them. The likeliest are {', '.join(comparison.left_out[:_MOST_LINES])}."
        )
    drawn = units.counted(comparison.hunted, "random training")
    return f"In the time that was left, {drawn} near the change were tried." if comparison.hunted else None


def some(items: Sequence[object], most: int = _MOST_LINES) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def summary(comparison: Comparison) -> str:
    def scenarios(changes: Iterable[Change]) -> int:
        return len({change.scenario for change in changes})

    counts = {
        "with an error": len({record.id for _, record in comparison.errors}),
        "not reached": len(comparison.unmeasured),
        "reused, since the change cannot reach them": sum(bool(one.carried_from) for one in comparison.scenarios),
        "run on an emulated GPU": sum(one.is_emulated for one in comparison.scenarios),
        "inconclusive": len(comparison.inconclusive),
        "acknowledged": scenarios(comparison.acknowledged),
        "fixed or cheaper": scenarios(comparison.mended),
        "broken on both sides": scenarios(comparison.standing),
    }
    lead = f"{scenarios(comparison.findings) or 'none'} worse"
    if comparison.measured_nothing:
        lead = "nothing was judged"
    elif comparison.why_no_verdict:
        lead = f"a verdict is missing, {lead}"
    total = units.counted(len(comparison.scenarios) + len(comparison.unmeasured))
    told = ", ".join([lead, *(f"{count} {what}" for what, count in counts.items() if count)])
    count = len(comparison.passed_on_head)
    more = f"{count} more {'passes' if count == 1 else 'pass'} on HEAD, with costs not compared" if count else None
    return "; ".join(filter(None, [f"{total}: {told}", more, untested(comparison.lines)]))


def _entries(changes: Iterable[Change], repeats: dict[str, str] | None = None) -> list[Entry]:
    entries = []
    for group in by_cause(changes):
        first, scenarios = group[0], tuple(dict.fromkeys(change.scenario for change in group))
        shown = group
        if first.measure == "status":  # one example of each way of failing says it all
            shown = list({(one.base, one.head, one.signature): one for one in reversed(group)}.values())
            shown.sort(key=group.index)
        lines = [(f"{one.scenario}: " if len(scenarios) > 1 else "") + describe(one) for one in shown[:_MOST_LINES]]
        if len(shown) > _MOST_LINES:
            lines.append(f"and {len(shown) - _MOST_LINES} more")
        command = repeats[first.scenario] if repeats and first.measure == "status" else None
        entries.append(Entry(first.kind, scenarios, tuple(lines), command))
    return entries


def _by_reason(records: Iterable[tuple[str, Record]]) -> list[Entry]:
    groups: dict[tuple[str, str], list[Record]] = {}
    for label, record in records:
        groups.setdefault((label, record.signature), []).append(record)
    return [
        Entry(label, tuple(record.id for record in group), (group[0].reason,)) for (label, _), group in groups.items()
    ]
