"""A comparison on the terminal."""

from dsparity.analysis.comparison import Comparison
from dsparity.report import outline
from dsparity.report.terminal import say

_MOST_IDS = 8


def show(comparison: Comparison) -> None:
    say(outline.heading(comparison), "bold")
    for section in outline.sections(comparison):
        say(f"\n{section.title}", "bold red" if section.alarming else "bold")
        for entry in section.entries:
            say(f"  {entry.title}", "red" if section.alarming else "")
            lines = list(entry.lines)
            if not all(name in "\n".join([entry.title, *lines]) for name in entry.scenarios):
                lines.append(f"in: {outline.some(entry.scenarios, _MOST_IDS)}")
            if entry.command:
                lines.append(f"repeat: {entry.command}")
            for line in lines:
                say("    " + line.replace("\n", "\n      "))
        if section.advice:
            say(f"  {section.advice}")
    if ran := outline.lines_run(comparison.lines):
        say("\n  ".join([f"\n{ran[0]}", *ran[1]]))
    if rest := outline.not_run(comparison):
        say(f"\n{rest}")
    say(f"\n{outline.summary(comparison)}")
