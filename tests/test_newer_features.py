"""Experts, AutoTP, Muon, the newer offloads and FSDP2, on the real DeepSpeed."""

import re

import pytest

from dsparity.report import peers, terminal
from dsparity.report.dashboard.stages import Stages, figures_of
from dsparity.runner.measure import measure
from dsparity.selection import catalogue
from measuring import open_release, untimed
from trials.exam.faults import NEWER

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("stage2-dropped-tokens-experts-top-3", "tokens travel to their experts"),
        ("stage2-bf16-autoep", "a rank holds 1/2 of the experts"),
        ("stage0-autotp-uneven-heads", "a rank holds 1/2 of each projection"),
        ("stage2-muon", "the optimizer is MuonWithAuxAdam"),
        ("stage3-cpu-optimizer-zenflow", "the optimizer is ZenFlowCPUAdam"),
        *(
            pytest.param(*case, marks=slow)
            for case in (
                ("stage3-bf16-cpu-optimizer-reflow", "the optimizer is Reflow's"),
                ("stage3-cpu-optimizer-overlapped-step-zenflow", "the optimizer is ZenFlowCPUAdam"),
                ("stage1-autotp-reshaped", "a rank holds its share of the optimizer state"),
                ("stage1-clipping-attention-only-autoep-autotp", "the ranks combine their activations"),
                ("stage1-autotp-qk-norms-tied-head-deepcompile", "the model was compiled by Inductor"),
            )
        ),
    ],
)
def test_a_feature_passes_and_shows_that_it_ran(target, name, proof):
    record = untimed(f"training/{name}", target)
    assert (record.status, proof in record.proofs) == ("pass", True), record.reason


def test_superoffload_skips_on_the_cpu(target):
    record = untimed("training/stage3-bf16-cpu-optimizer-sub-groups-superoffload", target)
    assert (record.status, record.reason.partition(":")[0]) == ("skip", "needs a GPU's code")


@slow
@pytest.mark.parametrize("planted", NEWER, ids=lambda planted: planted.about)
def test_a_planted_fault_fails_for_its_reason(faulty, planted):
    record = untimed(planted.scenario, faulty(planted.fault))
    assert record.status == "fail" and any(re.search(planted.reason, one.message) for one in record.faults), (
        record.reason
    )


def test_domino_fails_where_a_half_is_not_reduced(faulty, copy):
    sound = "dist.all_reduce(hidden_states1, group=self.TP_group, async_op=True)"
    copy.plant("half_unreduced", "runtime/domino/transformer.py", sound, sound.replace("states1", "states1.clone()"))
    assert untimed("training/domino-within-layers", faulty()).status == "pass"
    assert untimed("training/domino-within-layers", faulty("half_unreduced")).reason.startswith("output of rank 0 ")


@slow
@pytest.mark.parametrize(
    ("name", "bad", "good", "reason"),
    [
        ("stage2-muon", "0.19.2", "0.19.3", r"^step 1: update of \S+weight is wrong"),
        ("stage0-autotp-qk-norms", "0.19.5", "0.19.6", r"^step 1: gradient of \S+[qk]_norm.weight "),
    ],
)
def test_a_shipped_bug_is_caught_and_its_fix_is_clean(launcher, name, bad, good, reason):
    with open_release(launcher, bad) as before, open_release(launcher, good) as after:
        assert re.search(reason, untimed(f"training/{name}", before).reason)
        assert untimed(f"training/{name}", after).status == "pass"


def test_fsdp2_passes_the_rule_and_is_set_beside_stage_3(target, capsys):
    names = ["zero/stage3-fp32-mlp-torch-adam", "zero/stage3-fp32-mlp-torch-adam-fsdp2"]
    own, peer = records = [measure(catalogue()[name], target, timed=False) for name in names]
    assert (peer.status, peer.config, peer.metrics.traffic_over_law) == ("pass", None, pytest.approx(1, abs=0.01))
    assert list(peers.pairs(records)) == [(own, peer)]
    terminal.show_records(records)
    assert re.search(rf"stage 3 over FSDP2\n  {own.id}: traffic \S+, tensors \S+\n", capsys.readouterr().out)
    stages = Stages()
    for record in reversed(records):
        stages.add([figures_of(record)], record)
    assert [[(one["id"], one.get("peer")) for one in group] for group in stages.at(0)] == [
        [(own.id, None), (peer.id, "FSDP2")]
    ]
