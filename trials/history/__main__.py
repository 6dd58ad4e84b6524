"""`make history`. Each outcome is kept as it comes, so a run that was stopped goes on where it was."""

import contextlib
import csv
import functools
import itertools
import json
import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dsparity.analysis.changes import compare_records
from dsparity.analysis.difference import Difference
from dsparity.analysis.picking import Picks
from dsparity.runner import scheduling
from dsparity.runner.launcher import Launcher, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue, select
from dsparity.versions import specs
from dsparity.versions.tree import Tree

#: The kinds of finding that each label calls for. Ranks that are out of step may abort or hang.
_KINDS = {"numbers": "parity", "hang": "crash", "crash": "crash", "memory": "memory", "traffic": "traffic"}
_HANG_SECONDS = 40.0
#: Of the second half, those that the exam has, or that had been read before the score.
_KNOWN = ("858e91ee", "9d632f10", "d99a6429", "de1846cf", "edaa7221", "f4595025")
#: Races that the stream check was built on, whichever half they are in.
_RACES = ("711bd11e", "be60451f", "dac1525b", "f897b673")


class Half(StrEnum):
    first = "first"
    second = "second"


def regression(launcher: Launcher, fixed: Tree, broken: Tree, chosen: list[Scenario], kind: str) -> dict[str, Any]:
    """The first that `compare` would report. A scenario that passes before the fix has no failure to compare."""
    metered, seen = kind in ("memory", "traffic"), {}
    with contextlib.ExitStack() as stack, open_target(launcher, broken) as head:
        base = functools.cache(lambda: stack.enter_context(open_target(launcher, fixed)))
        for tried, one in enumerate(chosen, 1):
            now = measure(one, head, timed=False, metered=metered)
            seen[now.id] = f"{now.status}: {now.reason[:200]}"
            if metered or now.status in ("fail", "known"):
                changes = compare_records(measure(one, base(), timed=False, metered=metered), now)
                for change in (one for one in changes if one.direction == "worse" and one.kind == kind):
                    return {"scenario": change.scenario, "tried": tried, "reason": change.reason}
    return {"before the fix": seen}


def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.tsv").open(newline="") as table:
        return list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))


def main(
    half: Half,
    repo: str | None = None,
    most: Annotated[int, typer.Option(help="Try so many scenarios for a fix, beyond its picks.")] = 8,
    gpu: Annotated[bool, typer.Option(help="The fixes in code for GPUs, emulated, each with its picks alone.")] = False,
    jobs: int | None = None,
    out: Path = Path("dsparity-out/history"),
) -> None:
    needs = "gpu" if gpu else "cpu"
    fixes = [one for one in _rows("fixes") if one["needs"] == needs and (one["commit"] < "8") == (half is Half.first)]
    fixes = [one for one in fixes if not one["commit"].startswith((*_KNOWN, *_RACES))]
    picks = {one["commit"]: one["scenarios"].split() for one in _rows("picks")}
    out.mkdir(parents=True, exist_ok=True)
    (file := out / f"{half}-{needs}-most{most}.jsonl").touch()
    found = [json.loads(line) for line in file.read_text().splitlines()]
    repository = specs.open_repository(repo or specs.UPSTREAM)
    suite = [one for one in select("full") if not (one.is_slow or one.cuda_only or one.gpu_branches)]
    settings = Settings(device="emulated" if gpu else "cpu", jobs=jobs, timeout=None if gpu else _HANG_SECONDS)
    with open_launcher(settings) as launcher:

        def score(fix: dict[str, str]) -> dict[str, Any]:
            if gpu and fix["commit"][:8] not in picks:
                return fix
            fixed, broken = (specs.tree_at(repository, repository.find(fix["commit"] + up) or "") for up in ("", "^"))
            difference = Difference.between(fixed.package, broken.package)
            chosen = itertools.islice(Picks(difference, suite, math.inf), 0 if gpu else most)
            names = dict.fromkeys([*picks.get(fix["commit"][:8], ()), *(one.id for one in chosen)])
            return fix | regression(launcher, fixed, broken, [catalogue()[name] for name in names], _KINDS[fix["kind"]])

        left = [fix for fix in fixes if fix["commit"] not in {one["commit"] for one in found}]
        for one in scheduling.side_by_side(score, left, scheduling.job_count(launcher)):
            said = f"{one['scenario']}: {one['reason'][:200]}" if "reason" in one else "MISSED"
            print(f"{one['commit']} {one['about']}\n    {said}", flush=True)
            found.append(one)
            with file.open("a") as kept:
                print(json.dumps(one), file=kept)
    caught = sum("reason" in one for one in found)
    print(f"\n{caught} of {len(found)} show a regression of their kind. Read each, to see that it is for its reason.")


if __name__ == "__main__":
    typer.run(main)
