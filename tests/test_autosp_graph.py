"""AutoSP's passes on a Llama's graph: DeepSpeed's own, and a copy's that take the wrong shard."""

import pytest

from dsparity.catalogue import autosp_graph
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import open_target
from dsparity.runner.measure import measure
from dsparity.runner.plan import Launches
from dsparity.schemas.models import Llama
from trials import planting

SCENARIO = next(one for one in autosp_graph.scenarios() if one.id == "autosp/graph-llama")


@pytest.mark.slow
def test_the_passes_shard_the_graph(target):
    # Measuring runs the passes some twenty times, so this Llama has one layer.
    workload = SCENARIO.workload.replace(arguments={"model": Llama(layers=1).model_dump(mode="json")})
    record = measure(SCENARIO.replace(workload=workload), target)
    assert record.status == "pass", record.reason
    assert {
        "the tag of labels leads to that input",
        "the length of input_ids is a symbol that the graph takes as an input",
        "the graph reads only this rank's share of position_ids",
        "each attention has all-to-alls on its query, key, value and output",
    } <= set(record.proofs)
    assert record.metrics.extra["passes_seconds"] > 0 and record.metrics.max_diff < 1e-4


def test_every_rank_taking_the_first_shard_fails(launcher, tmp_path):
    copy = planting.Copy(tmp_path / "deepspeed")
    copy.replace("compile/util.py", "args=(sp_rank, chunk_size_node)", "args=(0, chunk_size_node)")
    with open_target(launcher, copy.tree) as target, launcher.parent.folder() as folder:
        [(first, second)] = Jobs(SCENARIO, target, folder).run(Launches("verdict", SCENARIO.workload, (("judge",),)))
    assert all(claim.holds for claim in first.claims)
    assert [claim.statement for claim in second.claims if not claim.holds] == [
        "the graph reads only this rank's share of input_ids",
        "the graph reads only this rank's share of position_ids",
    ]
    assert second.judgement.faults[0].message.startswith("output of rank 1's logits is wrong")
