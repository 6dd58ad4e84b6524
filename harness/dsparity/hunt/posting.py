"""A new finding's report, ready to post, and the lines that keep it as a tracked scenario."""

import json
import re
from pathlib import Path
from typing import Any

from dsparity.catalogue.draws import Draw
from dsparity.hunt import scripts
from dsparity.hunt.notebook import Finding
from dsparity.schemas.record import Record
from dsparity.storage.files import write_whole

_HEADLINES = {"race": "A race", "crash": "A crash", "hang": "A hang", "memory": "A leak"}


def write(finding: Finding, record: Record, folder: Path) -> None:
    write_whole(folder / "dsparity.toml", as_toml(finding.draw))
    write_whole(folder / "report.md", _report(finding, record, folder / scripts.FILE))


def headline(finding: Finding) -> str:
    *words, ranks = finding.draw.words
    return f"{_HEADLINES.get(finding.fault.kind, 'Wrong numbers')} with {', '.join(words)}, on {ranks}"


def as_toml(draw: Draw) -> str:
    """JSON's numbers, strings and lists are TOML's too."""
    fields: dict[str, Any] = draw.model_dump(mode="json", exclude_defaults=True) | {"ranks": draw.ranks}
    settings = [
        f"settings.{json.dumps(key)} = {json.dumps(value)}" for key, value in fields.pop("settings", {}).items()
    ]
    return "\n".join(
        [f"[trainings.{draw.name}]", *(f"{key} = {json.dumps(one)}" for key, one in fields.items()), *settings, ""]
    )


def _report(finding: Finding, record: Record, script: Path) -> str:
    where, stack = finding.provenance, finding.provenance.stack
    commit = f" at {where.deepspeed.commit}" if where.deepspeed.commit else ""
    blocks = [
        f"# {headline(finding)}",
        f"DeepSpeed {where.deepspeed.version}{commit}, torch {stack.torch}, Python {stack.python}, "
        f"{where.placement.words}.",
        "The same training is correct in plain PyTorch. Without any one of these things it does not fail this way.",
        _fenced(finding.fault.message),
        "## Config",
        _fenced(json.dumps(record.config, indent=2), "json"),
    ]
    repeat = _fenced(
        f"dsparity run -k project/{finding.draw.name} --device {where.placement.device} --seed {where.seed}"
    )
    if finding.fault.kind == "race":
        blocks += ["## To reproduce", "With the `dsparity.toml` beside this:", repeat, f"Its effect: {finding.output}."]
    elif finding.confirmed:
        blocks += ["## To reproduce", f"`python {scripts.FILE}` starts its own ranks, and ends with:"]
        blocks += [_fenced(finding.output), _fenced(script.read_text(), "python")]
    else:
        why = (
            "No script can be made for this training yet"
            if finding.confirmed is None
            else "Its script does not show it"
        )
        blocks += ["## Not confirmed", f"{why}, so the fault may be dsparity's. With the `dsparity.toml` beside this:"]
        blocks += [repeat]
    return "\n\n".join(blocks) + "\n"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
