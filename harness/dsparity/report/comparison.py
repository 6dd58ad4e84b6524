"""A comparison on the terminal."""

from rich.text import Text

from dsparity.analysis.comparison import Comparison
from dsparity.report import outline
from dsparity.report.terminal import console, printable

_MOST_IDS = 8


def show(comparison: Comparison) -> None:
    out = console()
    out.print(Text(printable(outline.heading(comparison)), "bold"), soft_wrap=True)
    for section in outline.sections(comparison):
        out.print(Text(f"\n{section.title}", "bold red" if section.alarming else "bold"))
        for entry in section.entries:
            out.print(Text(f"  {printable(entry.title)}", "red" if section.alarming else ""), soft_wrap=True)
            lines = list(entry.lines)
            if not all(name in "\n".join([entry.title, *lines]) for name in entry.scenarios):
                more = len(entry.scenarios) - _MOST_IDS
                lines.append(f"in: {', '.join(entry.scenarios[:_MOST_IDS])}{f' and {more} more' * (more > 0)}")
            if entry.command:
                lines.append(f"repeat: {entry.command}")
            for line in lines:
                out.print("    " + printable(line).replace("\n", "\n      "), soft_wrap=True)
        if section.advice:
            out.print(f"  {section.advice}", soft_wrap=True)
    if ran := outline.lines_run(comparison.lines):
        out.print("\n  ".join(map(printable, [f"\n{ran[0]}", *ran[1]])), soft_wrap=True)
    out.print(f"\n{outline.summary(comparison)}", soft_wrap=True)
