"""What a hunt has found so far, on the terminal."""

from pathlib import Path

from rich.text import Text

from dsparity.hunt import posting
from dsparity.hunt.notebook import Notebook
from dsparity.report.terminal import console, printable
from dsparity.schemas import lines

_STATES = {True: ("new", "bold red"), False: ("unconfirmed", "yellow"), None: ("unconfirmed", "yellow")}


def show(book: Notebook, folder: Path, near: lines.Lines) -> None:
    out = console()
    for finding in sorted(book.new, key=lambda one: bool(one.confirmed)):
        out.print(Text.assemble(_STATES[finding.confirmed], f" {posting.headline(finding)}"), soft_wrap=True)
        for line in (finding.fault.message, str(folder / finding.draw.name / "report.md")):
            out.print(f"  {printable(line)}", soft_wrap=True)
    standing = sorted({finding.defect for finding in book.findings if finding.defect})
    if standing:
        out.print(f"\nset aside as known defects: {', '.join(standing)}", soft_wrap=True)
    for reason, draw in book.errors.items():
        out.print(printable(f"error, with {draw.name}: {reason}"), soft_wrap=True)
    reached = f"{lines.count(book.lines):,} lines reached"
    if near:
        hit = sum(len(numbers & book.lines.get(file, set())) for file, numbers in near.items())
        reached += f", {hit:,} of the {lines.count(near):,} changed ones among them"
    confirmed, refused = (
        sum(bool(one.confirmed) for one in book.new),
        sum(one.sort == "refused" for one in book.findings),
    )
    counts = f"{confirmed} new, {len(book.new) - confirmed} unconfirmed, {len(standing)} known, {refused} refused"
    out.print(f"\n{book.drawn:,} trainings in {book.seconds / 60:,.0f} min, {reached}: {counts}", soft_wrap=True)
