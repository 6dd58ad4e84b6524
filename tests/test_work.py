"""Counted work, and where a rise in it or in memory went."""

import json
import pstats

import pytest

from dsparity.analysis.comparison import compare
from dsparity.report import outline
from dsparity.runner import profiling
from dsparity.selection import select
from measuring import untimed

CHEAP = "zero/stage2-fp32-mlp-torch-adam"


def test_the_count_repeats_and_sees_exactly_what_was_added(target, faulty):
    first, second = (untimed(CHEAP, target).metrics for _ in range(2))
    assert (first.step_work, first.work) == (second.step_work, second.work) and all(first.work.values())
    idle, busy = (untimed(CHEAP, faulty(("busier", *amounts))).metrics.work for amounts in ((0, 0), (100, 5)))
    added = {name: busy[name] - idle[name] for name in idle}
    assert added == {"lines": 210, "operators": 5, "bytes": 80, "synchronisations": 0}


@pytest.mark.parametrize(
    ("fault", "measure", "words"),
    [
        (("busier", 0, 30), "step_work", "in backward, in busier.needless_work"),
        (("hoard", 100_000), "state_bytes", "100% of it at initialize, in hoard"),
    ],
)
def test_a_finding_names_the_phase_and_the_function(target, faulty, fault, measure, words):
    found = compare(select(None, [CHEAP]), target, faulty(fault), timed=False)
    [finding] = [one for one in found.findings if one.measure == measure]
    assert found.exit_code == 1 and words in outline.describe(finding)


def test_each_rank_leaves_a_trace_and_a_profile(target, tmp_path):
    profiling.keep_traces(select(None, [CHEAP])[0], target, tmp_path)
    for rank in range(2):
        stem = tmp_path / f"zero.stage2-fp32-mlp-torch-adam-rank{rank}"
        events = json.loads(stem.with_name(f"{stem.name}.json").read_text())["traceEvents"]
        assert any("stage_1_and_2.py" in event["name"] for event in events)
        assert "average_tensor" in pstats.Stats(f"{stem}.prof").get_stats_profile().func_profiles
