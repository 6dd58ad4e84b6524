"""Runs DeepSpeed's own tests of one commit under the watch, and writes the map by which `compare` picks among them.

A test that does not run on the CPU is tried on the emulated GPU. Each outcome is cached.
"""

import itertools
import json
from collections import Counter
from typing import Annotated

import typer

from dsparity.catalogue import upstream
from dsparity.catalogue.reach import OF_TESTS, ReachMap
from dsparity.runner import scheduling
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas import lines
from dsparity.schemas.lines import Lines
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.storage.files import cache_dir, write_whole
from dsparity.versions import own_tests, specs


def outcome(scenario: Scenario, target: Target) -> tuple[Record, Lines]:
    name = f"{scenario.id}{'-emulated' if scenario.gpu_branches else ''}.json"
    file = cache_dir("lines") / target.tree.revision.digest[:16] / name
    if not file.exists():
        ran: Lines = {}
        record = measure(scenario, target, lines=ran, controlled=False)
        print(f"{record.status:9}{record.seconds:5.1f} s {name} {record.reason[:200]}", flush=True)
        write_whole(file, json.dumps([record.model_dump(mode="json"), lines.stored(ran)]))
    kept, numbers = json.loads(file.read_bytes())
    return Record.model_validate(kept), {name: set(own) for name, own in numbers.items()}


def outcomes(cases: list[Scenario], target: Target) -> list[tuple[Record, Lines]]:
    """The first case of a test settles the device for the others, and whether they are worth running."""
    for is_emulated in (False, True):
        first, *others = (one.replace(gpu_branches=is_emulated) for one in cases)
        record, ran = outcome(first, target)
        if upstream.has_run(record):
            return [(record, ran), *(outcome(one, target) for one in others)]
        if record.seconds > upstream.SECONDS or "file is left out" in record.reason:
            break
    return [(record.replace(id=one.id), {}) for one in cases]


def main(
    ref: Annotated[str, typer.Argument()] = "HEAD",
    repo: Annotated[str, typer.Option(envvar="DSPARITY_REPO")] = specs.UPSTREAM,
    jobs: int | None = None,
) -> None:
    tree = specs.resolve(ref, repo)
    folder = own_tests.folder_of(tree)
    assert folder, f"{ref} has no tests"
    by_test = itertools.groupby(upstream.scenarios(folder), key=lambda pair: pair[1].node)
    tests = [[scenario for scenario, _ in pairs] for _, pairs in by_test]
    with (
        open_launcher(Settings(jobs=jobs, timeout=upstream.SECONDS)) as launcher,
        open_target(launcher, tree) as target,
    ):
        done = scheduling.side_by_side(lambda one: outcomes(one, target), tests, scheduling.job_count(launcher))
        found = sorted(itertools.chain.from_iterable(done), key=lambda one: one[0].id)
    seconds = {record.id: round(record.seconds, 1) for record, _ in found}
    ran = {record.id: own if upstream.has_run(record) else {} for record, own in found}
    emulated = tuple(record.id for record, _ in found if record.is_emulated and ran[record.id])
    failing = tuple(record.id for record, _ in found if record.status == "fail")
    known = ReachMap.of(tree.revision.version, tree.package, seconds, ran)
    known.replace(emulated=emulated, failing=failing).save(OF_TESTS)
    print(dict(Counter(record.status if upstream.has_run(record) else "does not run" for record, _ in found)))
    print(
        f"{len(emulated)} run only emulated, and {sum(bool(one.evidence.steps) for one, _ in found)} take a judged step"
    )


if __name__ == "__main__":
    typer.run(main)
