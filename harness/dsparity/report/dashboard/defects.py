"""The listed defects, as docs/findings.md tells them. That page and its scripts come with the package."""

import re
from pathlib import Path
from typing import Any

from dsparity.verdicts.known_defects import DEFECTS

_PACKAGE = Path(__file__).parents[2]
_DOCS = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parents[1] / "docs"  # a wheel, or a checkout
_COLUMNS = ("trigger", "effect", "since", "avoid")


def described() -> dict[str, dict[str, Any]]:
    """By name. In these texts, backticks mark code."""
    found = {}
    for section in (_DOCS / "findings.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        prose, _, console = section.partition("```console\n$ python docs/")
        path, _, output = console.partition("```")[0].partition("\n")
        title, *paragraphs = (" ".join(one.split()) for one in prose.strip().split("\n\n"))
        about = [re.sub(r"\[(.*?)\]\(.*?\)", r"\1", one) for one in paragraphs if not one.startswith("|")]
        script = {"name": Path(path).name, "source": (_DOCS / path).read_text(encoding="utf-8"), "output": output}
        for name, cells in re.findall(r"^\| `([\w-]+)` \| (.*) \|$", prose, re.MULTILINE):
            row = dict(zip(_COLUMNS, cells.split(" | "), strict=True))
            found[name] = {"title": title, **row, "about": about, "script": script}
    return found


def watched_by(scenario_id: str) -> list[str]:
    """Those that the scenario would show, in a DeepSpeed that has them."""
    return list(dict.fromkeys(defect.name for defect in DEFECTS if defect.lists(scenario_id)))
