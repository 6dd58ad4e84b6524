"""A comparison as GitHub's Markdown, for a pull request or a job's summary."""

import re

from dsparity.analysis.comparison import Comparison
from dsparity.report import outline, units
from dsparity.report.terminal import printable

#: GitHub refuses a comment of more than 65,536 characters.
_MOST_CHARACTERS = 60_000
_LONGEST_LINE = 600


def render(comparison: Comparison) -> str:
    blocks = [f"## dsparity, {outline.summary(comparison)}", _code(outline.heading(comparison))]
    for section in outline.sections(comparison):
        blocks.append(f"### {section.title}")
        blocks += [_entry(entry) for entry in section.entries]
        blocks += [section.advice] if section.advice else []
    if ran := outline.lines_run(comparison.lines):
        blocks += ["### Lines run", ran[0], *(f"- {_code(line)}" for line in ran[1])]
    blocks += filter(None, [outline.not_run(comparison)])
    text = ""
    for block in blocks:
        if len(text) + len(block) > _MOST_CHARACTERS:
            return f"{text}The rest is left out for length. The JSON has it all.\n"
        text += f"{block}\n\n"
    return text.removesuffix("\n")


def _entry(entry: outline.Entry) -> str:
    many = len(entry.scenarios) > 1
    lines = [f"- **{entry.words}**: {units.counted(len(entry.scenarios)) if many else _code(entry.scenarios[0])}"]
    lines += [f"  - {_code(line)}" for line in entry.lines]
    if entry.command:
        lines.append(f"  - repeat: {_code(entry.command)}")
    if many:
        names = ", ".join(map(_code, entry.scenarios))
        lines += ["", "  <details><summary>Scenarios</summary>", "", f"  {names}", "", "  </details>"]
    return "\n".join(lines)


def _code(text: str) -> str:
    """A code span, in which an error's text can be no link, mention or HTML."""
    text = " ".join(printable(text).split())
    if len(text) > _LONGEST_LINE:
        text = f"{text[:_LONGEST_LINE]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}"
