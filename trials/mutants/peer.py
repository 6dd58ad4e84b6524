"""DeepSpeed's own tests, to be tried on the same mutants. Releases ship none, so they are those of the map's commit."""

from pathlib import Path

from dsparity.catalogue import reach, upstream
from dsparity.schemas.lines import Lines
from dsparity.versions import own_tests, statements
from dsparity.versions.statements import Statement
from dsparity.versions.tree import Tree
from trials.pruning import Reach
from trials.reach import files_of


def suite(commit: Tree, package: Path) -> list[Reach]:
    """Each test with the lines of `package` whose statements it ran at the commit."""
    known, folder = reach.shipped(reach.OF_TESTS), own_tests.folder_of(commit)
    assert folder, f"{commit.revision.spec} has no tests"
    ran = {name: Lines() for name in known.seconds}
    for file in files_of(package):
        for one in statements.of_source((package / file).read_bytes()):
            members = known.members(known.functions.get(file, {}).get(one.function, {}).get(reach.key_of(one)))
            for own in (own for bit, own in enumerate(ran.values()) if members >> bit & 1):
                own.setdefault(file, set()).add(one.first)
    tests = (one for one, _ in upstream.scenarios(folder) if ran.get(one.id))
    return [Reach(one, "pass", known.seconds[one.id], ran[one.id], ()) for one in tests]


def has(commit: Tree, file: str, statement: Statement) -> bool:
    """No test of that commit was written for a later statement."""
    source = (commit.package / file).read_bytes() if commit.mentions(file) else b""
    return any(
        (one.function, one.words) == (statement.function, statement.words) for one in statements.of_source(source)
    )
