"""The covering array of the training family."""

from itertools import combinations

import pytest

from dsparity.catalogue import covering, streams, training, traits
from dsparity.catalogue.traits import CLASHES, TRAITS
from dsparity.selection import catalogue
from dsparity.training.models import registry as models


def test_every_pair_that_fits_is_in_a_row():
    """After a change to the traits, run `python -m dsparity.catalogue.covering`."""
    rows = covering.rows()
    assert all(map(covering.fits, rows))
    assert covering.missing(rows) == set()
    pairs = {frozenset(pair) for row in rows for pair in combinations(row, 2)}
    assert {frozenset(pair.split()) for pair in ("tied clipping", "fp16 resume", "cpu-both frozen")} <= pairs
    assert frozenset(("stage2", "zero-init")) not in pairs


@pytest.mark.parametrize("method", ["ulysses", "ulysses-hf", "autosp"])
def test_sequence_parallelism_pairs_with_the_other_features(method):
    partners = set().union(*(row for row in covering.rows() if method in row))
    assert {"accumulation", "clipping", "checkpointing", "cpu-optimizer", "resume"} - partners == (
        {"checkpointing"} if method == "autosp" else set()  # a known defect, with a scenario of its own
    )


def test_growing_the_array_keeps_the_rows_that_it_has():
    fewer = covering.rows()[:-6]
    grown = covering.grown([*fewer, frozenset(("stage0", "a-trait-that-is-gone"))])
    assert covering.missing(fewer) and not covering.missing(grown)
    assert grown[: len(fewer)] == fewer and all(map(covering.fits, grown))


def test_every_trait_is_in_some_scenario(monkeypatch):
    used, compose = set(), traits.compose
    monkeypatch.setattr(traits, "compose", lambda names: used.update(names.split()) or compose(names))
    assert {one.id for family in (training, streams) for one in family.scenarios()} <= catalogue().keys()
    assert [name for name, trait in TRAITS.items() if trait.change and name not in used] == []


def test_needs_and_clashes_name_real_traits():
    words = " ".join([*CLASHES, *(trait.needs for trait in TRAITS.values())]).replace("|", " ").split()
    words += [word for trait in TRAITS.values() for context in trait.tried_with for word in context.split()]
    assert set(words) <= TRAITS.keys()


def test_traits_compose_in_any_order():
    names = ["bf16", "fp32-wire", "tied", "frozen", "stage2", "overlap", "tiny-buckets"]
    workload = training.of_traits(names).workload
    assert workload == training.of_traits(reversed(names)).workload
    assert (workload.precision.weights, workload.precision.communication) == ("bf16", "fp32")
    assert (workload.model.options, len(workload.settings)) == (("frozen", "tied"), 2)


def test_the_model_of_many_tensors_has_302():
    model = models.unseeded(catalogue()["training/stage2-many-tensors"].workload.model)
    assert len(list(model.parameters())) == 302
