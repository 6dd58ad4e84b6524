"""A bisection on the terminal."""

from dsparity.analysis.bisection import Bisection
from dsparity.report import outline
from dsparity.report.terminal import say


def show(bisection: Bisection) -> None:
    for step in bisection.steps:
        _line(f"{step.label} {step.answer}" + (f": {step.reason}" if step.answer == "untestable" else ""))
    if bisection.steps:
        say()
    say(_conclusion(bisection), "bold")
    for commit in bisection.commits:
        say(f"  {commit.label}  {commit.subject}")
        if commit.link:
            say(f"  {commit.link}")
    if change := bisection.change:
        undone = "undoing it gives " if bisection.mending else ""
        _line(f"  {undone}{change.kind}, {change.scenario}: {outline.describe(change)}")
    if bisection.others:
        say("\nAlso between the ends, and not followed. Choose one with -k and --kind:", "bold")
    for change in bisection.others:
        _line(f"  {change.kind}, {change.scenario}: {outline.describe(change)}")
    for change in bisection.standing:
        _line(f"broken at both ends: {change.scenario}: {change.reason}")
    for timing in bisection.inconclusive:
        _line(f"inconclusive: {timing.scenario}: {timing.reason}")
    if bisection.inconclusive:
        say(outline.ADVICE)


def _line(text: str) -> None:
    say(text.replace("\n", " "))


def _conclusion(bisection: Bisection) -> str:
    sought = "The commit with the fix" if bisection.mending else "The first bad commit"
    return {
        "broke": "First bad:",
        "mended": "Fixed by:",
        "ambiguous": f"{sought} is one of these {len(bisection.commits)}, since all but the last could not be tested:",
        "unconfirmed": "No one commit is to blame: the change is gradual, or comes and goes. The search ended at:",
        "inconclusive": "No change could be told from noise between the two ends.",
        "unchanged": "There is no change to find between the two ends.",
    }[bisection.outcome]
