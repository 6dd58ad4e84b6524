"""docs/findings.md, made from the records of known defects."""

from collections.abc import Sequence

from dsparity.defects.defect import Defect
from dsparity.defects.releases import COVERED, PINNED

_HEADINGS = {"silent": "Silently wrong", "hang": "Hangs", "crash": "Crashes"}
_INTRODUCTION = f"""\
<!-- `make findings` writes this page from the records. -->
# Defects in DeepSpeed

These are the known defects of DeepSpeed {COVERED[0]} to {COVERED[-1]}. [`dsparity audit`](audit.md) says which of them
a config has. Each name leads to a folder with the defect's record, its script and what that prints. A scenario that
fails in [exactly a listed way](verdict.md#known-defects) has the status `known`, unless {PINNED} has fixed the defect.
Any other failure is a `fail`, and a note names the defect that it looks like.

A script needs no dsparity and no launcher, and no GPU unless it says so. It exits 1 where the defect is present, 0
where it is not, and 2 if it breaks for another reason. A few records name a scenario in place of a script.

The releases come from bisecting with the scripts and the scenarios, on CPU with torch 2.13.0 and transformers 5.17.0,
and a few from reading DeepSpeed's sources. A release between two that agree is taken to be like them, and a script
stands for all of its defect's triggers. "Or earlier" and "fixed by" mark a bound whose previous release was not
measured.
"""


def page(defects: Sequence[Defect]) -> str:
    sections: dict[str, list[str]] = {}
    for one in sorted(defects, key=lambda one: (one.package != "deepspeed", not one.stands, one.gravity)):
        kind = _HEADINGS.get(one.effect, "Memory, traffic and time")
        heading = f"{kind} in {PINNED}" if one.stands else f"{kind} in older releases"
        link = f"[`{one.name}`](../harness/dsparity/defects/database/{one.name})"
        cells = (link, one.when, one.harm, one.affected, one.workaround or ("None known" if one.stands else "Upgrade"))
        row = f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |\n"
        sections.setdefault(heading if one.package == "deepspeed" else f"In {one.package}", []).append(row)
    head = "| name | trigger | effect | releases | to avoid it |\n|---|---|---|---|---|\n"
    return _INTRODUCTION + "".join(f"\n## {heading}\n\n{head}{''.join(rows)}" for heading, rows in sections.items())
