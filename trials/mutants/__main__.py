"""`make mutants`. Each outcome is kept as it comes, so a run that was stopped goes on where it was."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Annotated

import typer

from dsparity.runner import expected_defects, scheduling
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.schemas.scenario import Device
from dsparity.schemas.settings import Settings
from dsparity.versions import specs, statements
from trials import PINNED, reach
from trials.mutants import changes
from trials.mutants.changes import Mutant
from trials.mutants.trying import Trial
from trials.pruning import Reach

#: The commit that `make upstream` has mapped.
_TESTED = "edaa7221"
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


def _device(one: Reach) -> Device:
    return "emulated" if one.scenario.gpu_branches else "cpu"


def main(
    count: int = 300,
    seed: int = 0,
    most: Annotated[int, typer.Option(help="So many scenarios, and as many of DeepSpeed's tests.")] = 8,
    further: Annotated[int, typer.Option(help="Try so many more on a survivor, as `compare` would pick them.")] = 32,
    repo: Annotated[str, typer.Option(envvar="DSPARITY_REPO")] = specs.UPSTREAM,
    jobs: int | None = None,
    out: Path = Path("dsparity-out/mutants"),
) -> None:
    file, settings = out / f"seed{seed}-most{most}-further{further}.jsonl", Settings(device="cpu", jobs=jobs)
    out.mkdir(parents=True, exist_ok=True)
    file.touch()
    found = [json.loads(line) for line in file.read_text().splitlines()]
    done = {Mutant(one["file"], one["statement"], one["change"]) for one in found}
    with open_launcher(settings) as launcher, open_target(launcher, specs.resolve(None, None)) as target:
        passing = (one for one in reach.of_suite(target, reach.is_fast) if one.status == "pass")
        suite = [one for one in passing if not expected_defects.names(one.scenario, PINNED, _device(one))]
        wanted = [one for _, one in zip(range(count), drawn(target.tree.package, suite, seed), strict=False)]
        trial = Trial(target.with_settings(timeout=_HANG_SECONDS), suite, specs.resolve(_TESTED, repo), most, further)
        left = [mutant for mutant in wanted if mutant not in done]
        for one in scheduling.side_by_side(trial.outcome, left, scheduling.job_count(launcher)):
            print(f"{one['outcome']:9}{one['file']}:{one['line']}: {one['before']}  ->  {one['after']}", flush=True)
            found.append(one)
            with file.open("a") as kept:
                print(json.dumps(one), file=kept)
    print(f"\n{len(found)} mutants. `later` is a statement that the commit of DeepSpeed's tests lacks.")
    for outcome, number in Counter(one["outcome"] for one in found).most_common():
        theirs = Counter(one.get("their_tests") for one in found if one["outcome"] == outcome)
        later = sum(one["outcome"] == outcome and one.get("tried", 0) > most for one in found)
        print(f"{number} {outcome}, {later} of them after {most} tries; in DeepSpeed's tests: {dict(theirs)}")


if __name__ == "__main__":
    typer.run(main)
