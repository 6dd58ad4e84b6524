"""A side may be pins, or another interpreter."""

import sys

import pytest

from dsparity.analysis import lineage
from dsparity.runner.launcher import open_target
from dsparity.schemas.errors import UsageError
from dsparity.versions import environments, specs
from measuring import untimed


@pytest.mark.parametrize(
    ("spec", "pins"),
    [("0.19.5", None), ("Transformers==4.46.0, peft==0.13.2", {"transformers": "4.46.0", "peft": "0.13.2"})],
)
def test_pins(spec, pins):
    assert environments.pins_of(spec) == pins


@pytest.mark.parametrize("spec", ["transformers==", "a==1,a==2", "--index-url==1", "a==1,b>=2"])
def test_what_is_no_list_of_pins_is_refused(spec):
    with pytest.raises(UsageError, match="no list of pins"):
        environments.pins_of(spec)


@pytest.mark.parametrize("ends", [("a==1", "b==2"), ("a==1,b==1", "a==2,b==2"), ("a==1", "0.19.5"), ("a==1", "a==1")])
def test_a_bisection_moves_one_package(ends):
    with pytest.raises(UsageError, match="differ in one"):
        lineage.between(*ends, None)


def test_an_interpreter_brings_its_own_deepspeed_and_a_file_that_is_none_is_refused():
    tree = specs.resolve(sys.executable, None)
    assert (str(tree.python), tree.root, tree.revision.spec) == (
        sys.executable,
        specs.resolve(None, None).root,
        sys.executable,
    )
    with pytest.raises(UsageError, match="neither a directory nor a Python"):
        specs.resolve(__file__, None)


@pytest.mark.slow
def test_an_older_trainer_weighs_micro_batches_wrongly(launcher):
    line = lineage.between("transformers==4.45.2,peft==0.13.2", "transformers==4.46.2,peft==0.13.2", None)
    assert (line.points[0], *line.points[-2:]) == ("4.45.2", "4.46.1", "4.46.2")
    with open_target(launcher, line.tree(0)) as target:
        record = untimed("training/stage2-accumulation-trainer", target)
    assert (record.status, record.faults[0].quantity, record.provenance.stack.transformers) == (
        "fail",
        "gradient",
        "4.45.2",
    )
