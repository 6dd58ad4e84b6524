"""`make history`. Each outcome is kept as it comes, so a run that was stopped goes on where it was."""

import csv
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import Annotated, Any

import typer

from dsparity.versions import specs

#: The kinds of finding that each label calls for. Ranks that are out of step may abort or hang.
_KINDS = {"numbers": "parity", "hang": "crash", "crash": "crash", "memory": "memory", "traffic": "traffic"}
_SECONDS_BETWEEN_LOOKS = 2


class Commits(StrEnum):
    fixes = "fixes"
    quiet = "quiet"


def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.tsv").open(newline="") as table:
        return sorted(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE), key=lambda one: one["commit"])


def _listed(commits: Commits) -> list[dict[str, str]]:
    if commits is Commits.quiet:
        return _rows("quiet")
    fixes = [*_rows("blind"), *_rows("fixes")]
    return Random(0).sample(fixes, len(fixes))  # so that the first few are a fair sample


def _findings(file: Path) -> list[dict[str, Any]]:
    return list(json.loads(file.read_text())["findings"]) if file.exists() else []


def compared(commit: dict[str, str], repo: str, out: Path) -> dict[str, Any]:
    """The default `compare` of a commit; or of a fix undone, which is stopped at a finding of the fix's kind."""
    name, kind = commit["commit"], _KINDS.get(commit.get("kind", ""))
    file, sides = out / f"{name}.json", [name, f"{name}^"] if kind else [f"{name}^", name]
    file.unlink(missing_ok=True)
    command = [sys.executable, "-m", "dsparity", "compare", *sides, "--repo", repo, "--json", str(file)]
    started = time.monotonic()
    with file.with_suffix(".log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None and not any(one["kind"] == kind for one in _findings(file)):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        seconds = round(time.monotonic() - started)
        process.send_signal(signal.SIGTERM)
    if not file.exists():
        raise SystemExit(f"`compare` measured nothing for {name}: see {log.name}")
    found = [f"{one['kind']}: {one['scenario']}: {one['reason']}" for one in _findings(file)]
    raised = any(one.startswith(f"{kind}:" if kind else "") for one in found)
    return commit | {"raised": raised, "exit": process.returncode, "seconds": seconds, "findings": found}


def main(
    commits: Commits,
    repo: str = specs.UPSTREAM,
    skip: Annotated[int, typer.Option(help="Leave out the first so many, which were scored elsewhere.")] = 0,
    most: Annotated[int | None, typer.Option(help="Stop after so many more commits.")] = None,
    out: Path = Path("dsparity-out/history"),
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (file := out / f"{commits}.jsonl").touch()
    outcomes = [json.loads(line) for line in file.read_text().splitlines()]
    left = [one for one in _listed(commits)[skip:] if one["commit"] not in {own["commit"] for own in outcomes}]
    for commit in left[:most]:
        outcomes.append(one := compared(commit, repo, out))
        said = "".join(f"\n    {finding[:300]}" for finding in one["findings"][:3]) or "\n    nothing"
        print(f"{one['commit']}, {one['seconds']} s, exit {one.get('exit')}: {one['about']}{said}", flush=True)
        with file.open("a") as kept:
            print(json.dumps(one), file=kept)
    raised = Counter(one.get("kind", "no fix") for one in outcomes if one["raised"])
    for kind, count in Counter(one.get("kind", "no fix") for one in outcomes).items():
        print(f"{kind}: {raised[kind]} of {count} raise a finding")
    print("Read each finding, to see that it is for the commit's own reason.")


if __name__ == "__main__":
    typer.run(main)
