"""Records as a table and a list of findings. Piped output has no colour, boxes or cut lines."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dsparity.report import peers, units
from dsparity.schemas.provenance import Provenance
from dsparity.schemas.record import Record, typical
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.verdict import Status

_STYLES: dict[Status, str] = {
    "pass": "green",
    "fail": "bold red",
    "known": "yellow",
    "skip": "dim",
    "unjudged": "cyan",
    "error": "bold magenta",
}

#: Heading, cell, and rank: where the terminal is too narrow, the highest ranks are left out first.
_COLUMNS: tuple[tuple[str, Callable[[Record], str], int], ...] = (
    ("max diff", lambda record: units.difference(record.metrics.max_diff), 0),
    ("step", lambda record: units.duration(record.metrics.step_seconds), 1),
    ("/plain", lambda record: units.ratio(record.metrics.step_ratio), 4),
    ("traffic", lambda record: units.size(record.metrics.traffic_bytes), 2),
    ("calls", lambda record: units.count(record.metrics.traffic_calls), 5),
    ("GPU", lambda record: units.size(record.metrics.gpu_bytes), 3),
    ("tensors", lambda record: units.size(record.metrics.tensor_bytes), 3),
    ("host", lambda record: units.size(record.metrics.host_bytes), 6),
)
_BESIDE = {"step_seconds": "time", "traffic_bytes": "traffic", "tensor_bytes": "tensors", "gpu_bytes": "GPU memory"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(*, stderr: bool = False) -> Console:
    """Never reads markup, since ids, paths and errors are the user's text."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=1000 if piped else None)


def printable(text: str) -> str:
    """Without the control characters that would let an error message drive the terminal."""
    return _CONTROL.sub("?", text)


def say(text: str = "", style: str = "") -> None:
    """On standard output, and never cut or wrapped."""
    console().print(Text(printable(text), style), soft_wrap=True)


def tell(message: str) -> None:
    """One line on standard error."""
    print(f"dsparity: {' '.join(printable(message).splitlines())}", file=sys.stderr, flush=True)


def show_scenarios(scenarios: Sequence[Scenario]) -> None:
    out, width = console(), max(len(scenario.id) for scenario in scenarios)
    for scenario in scenarios:
        needs = " (GPU only)" if scenario.cuda_only else " (GPU, or emulated)" if scenario.gpu_branches else ""
        line = f"{scenario.id:<{width}}  {scenario.description}{needs}"
        out.print(line, no_wrap=True, overflow="ellipsis")


def show_records(records: Sequence[Record], unmeasured: Sequence[str] = ()) -> None:
    """`unmeasured` are the ids that an interrupted run did not reach."""
    out = console()
    if records:
        out.print(Text(printable(_heading(typical(records).provenance)), "bold"))
        out.print(_table(records, out.width))
        _show_peers(records)
        _show_reasons(out, records)
    if unmeasured:
        out.print(Text.assemble("\n", ("did not run", _STYLES["error"]), f" {', '.join(unmeasured)}"), soft_wrap=True)
    cut_short = f"interrupted: {len(unmeasured)} of {len(records) + len(unmeasured)} did not run" if unmeasured else ""
    out.print(f"\n{'; '.join(filter(None, [cut_short, _tally(records)]))}")


def show_history(commits: Sequence[tuple[str, Sequence[Record]]]) -> None:
    """A line for each commit, oldest first, with the scenarios whose status changed; then the newest in full."""
    out = console()
    before: dict[str, Status] = {}
    for label, records in commits:
        out.print(Text.assemble((printable(label), "bold"), f": {_tally(records)}"))
        notes: list[str] = []
        for record in records:
            was = before.get(record.id)
            if was != record.status and (was or record.status in ("fail", "error")):
                why = "" if record.status == "pass" else f": {record.reason}"
                say(f"  {record.id} {f'{was} -> ' if was else ''}{record.status}{why}")
                for note in (one for one in record.notes if record.status == "fail" and one not in notes):
                    say(f"    note: {note}")
                    notes.append(note)
            before[record.id] = record.status
    out.print()
    show_records(commits[-1][1])


def _tally(records: Sequence[Record]) -> str:
    counts = Counter(record.status for record in records)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status])


def _heading(provenance: Provenance) -> str:
    revision, placement = provenance.deepspeed, provenance.placement
    commit = f" at {revision.commit[:8]}" if revision.commit and revision.spec != revision.version else ""
    shared = ", ranks sharing a GPU (step times are not typical)" if placement.shared_gpu else ""
    nodes = f" on {placement.nodes} nodes" if placement.nodes > 1 else ""
    where = f"{placement.words}{nodes}{shared}"
    return f"DeepSpeed {revision.version}{commit}, torch {provenance.stack.torch}, {where}, seed {provenance.seed}"


def _table(records: Sequence[Record], width: int) -> Table:
    def name(record: Record) -> str:
        return f"{record.id} (emulated)" if record.is_emulated and not typical(records).is_emulated else record.id

    columns = [(rank, heading, [cell(record) for record in records]) for heading, cell, rank in _COLUMNS]
    columns = [column for column in columns if set(column[2]) != {units.ABSENT}]
    if any(heading == "GPU" for _, heading, _ in columns):
        columns = [(rank + 4 if heading == "tensors" else rank, heading, cells) for rank, heading, cells in columns]
    fixed = (
        min(max(len(name(record)) for record in records), 40)
        + 1
        + max(len("status"), *(len(record.status) for record in records))
    )
    while columns and fixed + sum(1 + max(map(len, [heading, *cells])) for _, heading, cells in columns) > width:
        columns.remove(max(columns, key=lambda column: column[0]))

    table = Table(box=None, padding=(0, 0, 0, 1), pad_edge=False)
    table.add_column("scenario", overflow="fold")
    table.add_column("status", no_wrap=True)
    for _, heading, _ in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for row, record in enumerate(records):
        table.add_row(name(record), Text(record.status, _STYLES[record.status]), *(cells[row] for *_, cells in columns))
    return table


def _show_peers(records: Sequence[Record]) -> None:
    lines = []
    for own, peer in peers.pairs(records):
        figures = {words: (getattr(own.metrics, name), getattr(peer.metrics, name)) for name, words in _BESIDE.items()}
        if ratios := [
            f"{words} {units.ratio(ours / theirs)}" for words, (ours, theirs) in figures.items() if ours and theirs
        ]:
            lines.append(f"  {own.id}: {', '.join(ratios)}")
    if lines:
        say("\n".join(["", "stage 3 over FSDP2", *lines]))


def _show_reasons(out: Console, records: Sequence[Record]) -> None:
    """One entry for each reason, so that one cause behind many scenarios reads as one."""
    groups: dict[tuple[Status, str, tuple[str, ...]], list[Record]] = {}
    for record in records:
        if record.status != "pass" or record.notes:
            cause = record.explanation.sentence if record.explanation else record.reason
            groups.setdefault((record.status, cause, record.notes), []).append(record)
    order: tuple[Status, ...] = ("skip", "pass", "known", "unjudged", "fail", "error")  # the worst stay on screen
    for (status, _, notes), group in sorted(groups.items(), key=lambda item: order.index(item[0][0])):
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        out.print(Text.assemble("\n", (status, _STYLES[status]), f" {group[0].id}{more}"))
        lines = [group[0].reason] if status != "pass" else []
        lines += [f"note: {note}" for note in notes]
        if explanation := group[0].explanation:
            lines += [explanation.sentence, f"with those alone: {explanation.reason}"]
            lines.append(f"and this config: {json.dumps(explanation.config)}")
        if status in ("fail", "error"):
            lines.append(f"repeat: {group[0].reproduce['native']}")
        for line in lines:
            say(f"  {line}")
