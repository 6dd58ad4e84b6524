"""What the reference expects from the config alone."""

import pytest

from dsparity.catalogue.training import of_traits
from dsparity.schemas.verdict import StepFacts
from dsparity.training.features.optimization.clipping import Clipping
from dsparity.watcher.scaler import Scaler, readings
from measuring import untimed


@pytest.mark.parametrize(
    ("section", "overflows", "scales"),
    [
        ({"loss_scale": 96}, "x.x", [96, 96, 96]),
        ({}, "x.xx", [16, 16, 8, 4]),
        ({"hysteresis": 1, "min_loss_scale": 6}, "xxx", [8, 6, 6]),
        ({"consecutive_hysteresis": True}, "x.x.xx", [16, 16, 16, 16, 16, 8]),
        ({"loss_scale_window": 2}, "x...xx", [16, 16, 16, 32, 32, 16]),
    ],
)
def test_the_loss_scale(section, overflows, scales):
    scaler = Scaler({"initial_scale_power": 4} | section, lag=1)
    assert [scaler.update(step == "x") or scaler.scale for step in overflows] == scales


@pytest.mark.parametrize(
    ("norms", "sides"), [([1, 2], [1]), ([0.01, None], [-1]), ([0.01, 2], []), ([0.13], [1, -1]), ([None], [])]
)
def test_clipping_is_judged_on_both_sides_of_its_limit(norms, sides):
    runs = Clipping(of_traits(["clipping"]).workload).follow_ups(
        [StepFacts(skipped=not one, norm=one) for one in norms]
    )
    found = list(filter(None, norms))
    assert [(one.clipping > max(found)) - (one.clipping < min(found)) for _, one in runs] == sides


@pytest.mark.parametrize(
    ("trait", "faults", "status", "kind"),
    [
        ("quantized-weights", ["quantizer"], "pass", None),
        ("quantized-weights", ["coarse_quantizer"], "fail", "numbers"),
        ("quantized-weights", ["quantizer", ("all_scaled", 0.2)], "fail", "numbers"),
        ("quantized-weights", ["quantizers_off"], "fail", "path"),
        ("quantized-gradients", ["quantizer"], "unjudged", None),
        ("quantized-gradients", ["quantizer", ("all_scaled", 1.0)], "fail", "numbers"),
        ("quantized-gradients", ["quantizers_off"], "fail", "path"),
    ],
)
def test_a_quantized_path_runs_on_one_node_and_is_held_to_its_format(faulty, trait, faults, status, kind):
    """DeepSpeed's kernels need a GPU, so stand-ins round and pack."""
    record = untimed(of_traits(["stage3", "fp16", trait]).replace(cuda_only=False), faulty(*faults))
    assert (record.status, record.faults[0].kind if record.faults else None) == (status, kind), record.reason


def test_a_record_says_which_options_acted(target):
    record = untimed(of_traits(["stage1", "overlap", "no-allgather", "clipping"]), target)
    assert (record.status, record.unproven) == ("pass", ("zero_optimization.allgather_partitions",))
    assert {
        "gradients were reduced during backward",
        "a full bucket was reduced ahead of the rest",
        "a step's gradients were clipped",
        "a step's gradients were under the limit",
    } <= set(record.proofs)


def test_a_refusal_is_a_pass_that_quotes_it(target):
    record = untimed("training/stage2-reused-reentrant-checkpointing-one-bucket", target)
    assert (record.status, record.stopped_by) == ("pass", "refusal")
    assert record.reason.startswith("refused: The parameter blocks.0.down.bias has already been reduced. Gradient")


def test_a_config_that_sets_nothing_of_the_scale_may_start_where_older_releases_do():
    assert {one.scale for one in readings({"enabled": True})} == {2**16, 2**32}
    assert {one.scale for one in readings({"enabled": True, "hysteresis": 2})} == {2**16}
