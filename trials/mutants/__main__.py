"""`make mutants`. Each outcome is kept as it comes, so a run that was stopped goes on where it was."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Annotated, Any

import typer

from dsparity.analysis.changes import compare_records, crashed
from dsparity.processes.job import Failure
from dsparity.runner import expected_defects, scheduling
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.schemas.record import Record
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue
from dsparity.versions import specs, statements
from trials import PINNED, reach
from trials.mutants import changes
from trials.mutants.changes import Mutant
from trials.pruning import Reach

#: So many of a mutant's scenarios are also metered, and their costs compared with the release's.
_METERED = 3
_HANG_SECONDS = 20.0


def drawn(package: Path, suite: list[Reach], seed: int) -> Iterator[Mutant]:
    """Each statement that ran is as likely as any other, and then each kind of change that fits it."""
    ran: Lines = {}
    for one in suite:
        lines.add(ran, one.lines)
    fitting = [
        (file, place, kinds)
        for file in sorted(ran)
        if file.startswith(reach.AREAS)
        for place, statement in enumerate(statements.of_source((package / file).read_bytes()))
        if not ran[file].isdisjoint(statement.lines) and (kinds := changes.kinds(statement))
    ]
    random = Random(seed)
    for file, place, kinds in random.sample(fitting, len(fitting)):
        kind = random.choice(sorted(set(kinds)))
        yield Mutant(file, place, random.choice([number for number, one in enumerate(kinds) if one == kind]))


def most_unlike(reaching: list[Reach], file: str) -> Iterator[Reach]:
    """Next is always the one that runs most of the file's lines that those before it did not, for its time."""
    left, seen = list(reaching), set[int]()
    while left:
        best = max(left, key=lambda one: (len(one.lines[file] - seen) + 1) / (one.seconds + 2))
        left.remove(best)
        seen |= best.lines[file]
        yield best


class Trial:
    def __init__(self, target: Target, suite: list[Reach], most: int) -> None:
        self._target, self._suite, self._most = target, suite, most
        self._sound = functools.cache(lambda name: measure(catalogue()[name], target, timed=False))

    def outcome(self, mutant: Mutant) -> dict[str, Any]:
        package, parent = self._target.tree.package, self._target.parent
        _, statement, before, after = changes.mutated((package / mutant.file).read_bytes(), mutant)
        reaching = [one for one in self._suite if not one.lines.get(mutant.file, set()).isdisjoint(statement.lines)]
        found = {**dataclasses.asdict(mutant), "line": statement.first, "function": statement.function}
        found |= {"before": before, "after": after, "reaching": len(reaching)}
        assert not isinstance(parent, Failure)
        payload: Any = {"mutant": dataclasses.asdict(mutant), "package": str(package)}
        with parent.branch("trials.mutants.changes:make", payload, 60) as branch:
            if isinstance(branch, Failure):
                return found | {"outcome": "not made", "reason": branch.message}
            for tried, one in zip(range(self._most), most_unlike(reaching, mutant.file), strict=False):
                metered = tried < _METERED
                record = measure(one.scenario, self._target.replace(parent=branch), timed=False, metered=metered)
                if reason := self._objection(record, metered):
                    sort = "crash" if crashed(record) else "silent" if record.status in ("pass", "fail") else "lost"
                    return found | {"outcome": sort, "scenario": record.id, "tried": tried + 1, "reason": reason}
        return found | {"outcome": "survived"}

    def _objection(self, record: Record, metered: bool) -> str | None:
        if record.status != "pass":
            return record.reason
        found = compare_records(self._sound(record.id), record) if metered else ()
        # Any changed line changes the counted work a little, which says nothing of what it does to a training.
        return next((one.reason for one in found if one.direction == "worse" and one.kind != "time"), None)


def main(
    count: int = 300,
    seed: int = 0,
    most: Annotated[int, typer.Option(help="Try no more of the scenarios that reach a mutant.")] = 8,
    jobs: int | None = None,
    out: Path = Path("dsparity-out/mutants"),
) -> None:
    file, settings = out / f"seed{seed}-most{most}.jsonl", Settings(device="cpu", jobs=jobs)
    out.mkdir(parents=True, exist_ok=True)
    file.touch()
    found = [json.loads(line) for line in file.read_text().splitlines()]
    done = {Mutant(one["file"], one["statement"], one["change"]) for one in found}
    with open_launcher(settings) as launcher, open_target(launcher, specs.resolve(None, None)) as target:
        passing = (one for one in reach.of_suite(target) if one.status == "pass")
        suite = [one for one in passing if not expected_defects.names(one.scenario, PINNED, "cpu")]
        wanted = [one for _, one in zip(range(count), drawn(target.tree.package, suite, seed), strict=False)]
        trial = Trial(target.with_settings(timeout=_HANG_SECONDS), suite, most)
        left = [mutant for mutant in wanted if mutant not in done]
        for one in scheduling.side_by_side(trial.outcome, left, scheduling.job_count(launcher)):
            print(f"{one['outcome']:9}{one['file']}:{one['line']}: {one['before']}  ->  {one['after']}", flush=True)
            found.append(one)
            with file.open("a") as kept:
                print(json.dumps(one), file=kept)
    print(f"\n{len(found)} mutants:", dict(Counter(one["outcome"] for one in found)))


if __name__ == "__main__":
    typer.run(main)
