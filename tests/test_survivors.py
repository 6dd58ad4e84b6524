"""A mutant that once survived is caught by the scenario that survivors.tsv names for it."""

import contextlib
import csv
import dataclasses
from pathlib import Path

import pytest

from dsparity.runner.launcher import emulating
from dsparity.runner.measure import measure
from dsparity.selection import catalogue
from dsparity.versions import statements
from trials.mutants import changes

with Path(changes.__file__).with_name("survivors.tsv").open() as table:
    SHOWN = [row for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE) if row["since shown by"]]


def mutant_of(row, source):
    return next(
        mutant
        for place, statement in enumerate(statements.of_source(source))
        if statement.first == int(row["line"])
        for change in range(len(changes.kinds(statement)))
        if changes.mutated(source, mutant := changes.Mutant(row["file"], place, change))[3] == row["after"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("row", SHOWN, ids=lambda row: f"{Path(row['file']).stem}-{row['line']}")
def test_its_scenario_fails(target, row):
    package = target.tree.package
    mutant = mutant_of(row, (package / row["file"]).read_bytes())
    payload = {"mutant": dataclasses.asdict(mutant), "package": str(package)}
    with (
        emulating(target) if row["reading"] == "gpu" else contextlib.nullcontext(target) as own,
        own.parent.branch("trials.mutants.changes:make", payload, 60) as branch,
    ):
        record = measure(catalogue()[row["since shown by"]], own.replace(parent=branch), timed=False)
    assert record.status == "fail", record.reason
