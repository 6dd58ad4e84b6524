"""The schedule family passes on DeepSpeed, and each property fails when its rule is broken in a copy."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsparity.runner.launcher import open_target
from dsparity.runner.measure import measure
from dsparity.selection import catalogue
from dsparity.training.probes.schedule import plans
from measuring import untimed
from trials import planting

SCHEDULER = "compile/list_schedule.py"
PROFILER = "compile/profilers/graph_profile.py"
PREFETCH = "compile/passes/prefetch.py"
GATHERS = "compile/passes/zero3_compile.py"
PERSISTENCE = "compile/passes/selective_gather.py"

#: The file, an expression in it, what it becomes, the scenario that must notice, and how.
BROKEN_RULES = {
    "deepest-first": (
        SCHEDULER,
        "sorted(set(ag_nodes_count.values()))",
        "sorted(set(ag_nodes_count.values()), reverse=True)",
        "releasable-first",
        "broke the rule that a parameter that can be released",
    ),
    "picks-among-all": (
        SCHEDULER,
        "sorted(ags_with_no_additional_ag, key=_free_path_allgather_key)",
        "sorted(runnable_ags, key=_free_path_allgather_key)",
        "releasable-first-at-equal-depth",
        "broke the rule that of parameters behind equally many gathers",
    ),
    "ignores-count": (SCHEDULER, "task.n_scheduled_ags", "0", "fewer-gathers-first", "the one with fewer gathers"),
    "ignores-size": (SCHEDULER, "task.allgather_acc_mem", "0", "smaller-first", "the smaller goes first"),
    "ignores-further-bytes": (
        SCHEDULER,
        "(task.free_acc_mem, task.n_scheduled_ags, task.allgather_acc_mem, task.free_cost, task.node.name)",
        "(task.allgather_acc_mem, task.free_cost, task.node.name)",
        "fallback-less-to-come-first",
        "the fewest further bytes",
    ),
    "tie-by-time": (
        SCHEDULER,
        "sorted(fallback_ags, key=_fallback_allgather_key)",
        "sorted(fallback_ags, key=lambda one: (one.free_acc_mem, one.free_cost))",
        "fallback-smaller-first",
        "equally many further bytes",
    ),
    "releases-at-the-first-use": (
        GATHERS,
        "len(users)",
        "min(len(users), 1)",
        "gathers-shared",
        "reads a weight after its release",
    ),
    "leaves-weights-in-shards": (
        GATHERS,
        "len(pn.users) == 0",
        "len(pn.users) <= 1",
        "gathers-plain",
        "reads a weight that is never gathered",
    ),
    "releases-a-tuple": (
        GATHERS,
        "secondary_user.target == _operator.getitem",
        "False",
        "gathers-normalized",
        "a release is given a tuple",
    ),
    "takes-a-view-for-a-use": (
        "compile/util.py",
        "return_info.alias_info is not None",
        "False",
        "gathers-viewed",
        "reads a weight after its release",
    ),
    "gathers-in-another-dtype": (
        GATHERS,
        "param_manager.params[pn.name].dtype",
        "torch.bfloat16",
        "gathers-cast",
        "the graph raises|the results change",
    ),
    "counts-a-use-too-many": (
        GATHERS,
        "[graph_id, ds_id, n_users]",
        "[graph_id, ds_id, n_users + 1]",
        "gathers-unused",
        "a weight is never released",
    ),
    "backfills-ones": (
        PROFILER,
        "node.meta.setdefault(key, default)",
        "node.meta.setdefault(key, 1)",
        "backfill",
        "after the backfill, .* is 1, not 0",
    ),
    "never-marks": (
        PROFILER,
        "not profile_complete or _has_missing_profile_metadata(graph)",
        "False",
        "backfill",
        "not marked",
    ),
    "prefetches-anyway": (
        PREFETCH,
        "is_profile_incomplete(profile_graph)",
        "False",
        "prefetch-incomplete-operators",
        "changed the graph",
    ),
    "prefetch-ignores-memory": (
        PREFETCH,
        "not mem_complete",
        "False",
        "prefetch-incomplete-memory",
        "changed the graph",
    ),
    "never-prefetches": (
        PREFETCH,
        "profile.bwd_mem_complete if bwd else profile.fwd_mem_complete",
        "False",
        "prefetch-incomplete-memory",
        "acts on a complete profile",
    ),
    "persists-anyway": (
        PERSISTENCE,
        "is_profile_incomplete(prof.bwd_graph)",
        "False",
        "selective-gather-incomplete-operators",
        "made 10 parameters persistent, though the backward",
    ),
    "persistence-ignores-memory": (
        PERSISTENCE,
        "not prof.fwd_mem_complete",
        "False",
        "selective-gather-incomplete-memory",
        "made 10 parameters persistent, though the forward",
    ),
    "any-rank-will-do": (
        "compile/backend.py",
        "dist.ReduceOp.MIN",
        "dist.ReduceOp.MAX",
        "agreement-2ranks",
        r"calls the profile complete when the ranks report \(True, False\)",
    ),
    "reduces-without-a-group": (
        "compile/backend.py",
        "dist.is_initialized()",
        "torch.distributed.all_reduce(torch.ones(1))",
        "agreement-no-group",
        "no collective is issued",
    ),
    "reuses-rng-output": (
        "compile/inductor.py",
        "register_fallback_no_reuse(graphsafe_run_with_rng_state, never_reuse_output=True)",
        "register_fallback_no_reuse(graphsafe_run_with_rng_state)",
        "rng-output-never-reused",
        "may reuse the output",
    ),
}

#: Damage to the graph that the scheduler returns, and how `schedule/random-100` must report it.
BROKEN_GRAPHS = {
    "wait-before-gather": "has wait_allgather_ds_param_p0 before allgather_ds_param_p0",
    "use-before-wait": "has use_u0 before wait_allgather_ds_param_p0",
    "release-before-use": "has release_ds_param_p0_u0 before use_u0",
    "release-dropped": "lacks release_ds_param_p0_u0",
    "freed-at-first-release": "output of the scheduled graph has NaN",
    "wrong-operand": "output of the scheduled graph is wrong",
    "unscheduled": "holds less than all the parameters",
}
DAMAGE = """
_sound_schedule = fast_free_schedule

def fast_free_schedule(graph, *arguments, **options):
    if planted("unscheduled"):
        return graph
    graph = _sound_schedule(graph, *arguments, **options)
    nodes = {node.name: node for node in graph.nodes}
    wait, use, release = map(nodes.get, ("wait_allgather_ds_param_p0", "use_u0", "release_ds_param_p0_u0"))
    if planted("wait-before-gather"):
        wait.args[0].prepend(wait)
    if planted("use-before-wait"):
        use.append(wait)
    if planted("release-before-use"):
        use.prepend(release)
    if planted("release-dropped"):
        release.replace_all_uses_with(use)
        graph.erase_node(release)
    if planted("freed-at-first-release"):
        for node in filter(is_release_node, graph.nodes):
            node.update_arg(3, 1)
    if planted("wrong-operand"):
        use.update_arg(1, [])
    return graph
"""


@pytest.fixture(scope="module")
def planted(launcher, tmp_path_factory):
    """Measures a scenario on a copy that holds every fault, with only the named one switched on."""
    copy = planting.Copy(tmp_path_factory.mktemp("schedule") / "deepspeed")
    # An expression that holds another is replaced first.
    for name, (path, sound, broken, *_) in sorted(BROKEN_RULES.items(), key=lambda item: -len(item[1][1])):
        copy.plant(name, path, sound, broken)
    copy.append(SCHEDULER, DAMAGE)
    with open_target(launcher, copy.tree) as target:
        yield lambda fault, variant: copy.turn_on(fault) and untimed(f"schedule/{variant}", target)


def test_a_chain_holds_one_parameter_at_a_time(target):
    record = measure(catalogue()["schedule/chain-100"], target)
    assert record.status == "pass", record.reason
    assert record.metrics.extra["gathered_bytes"] == max(one.bytes for one in plans.chain(100, 0).parameters)
    assert record.metrics.step_seconds > 0


def test_a_long_chain_overflows_the_stack(target):
    record = untimed("schedule/chain-1000", target)
    assert (record.status, record.reason.partition(":")[0]) == ("known", "scheduler-recurses-too-deep")


def test_a_weight_that_is_split_is_released_too_early(target):
    record = untimed("schedule/gathers-split", target)
    assert (record.status, record.reason.partition(":")[0]) == ("known", "deepcompile-frees-split-weights")


@pytest.mark.parametrize("variant", sorted({"random-100", *(rule[3] for rule in BROKEN_RULES.values())}))
def test_the_copy_passes_with_every_fault_off(planted, variant):
    record = planted("", variant)
    assert record.status == "pass", record.reason


@pytest.mark.parametrize("fault", BROKEN_RULES)
def test_a_broken_rule_fails_its_scenario(planted, fault):
    *_, variant, complaint = BROKEN_RULES[fault]
    record = planted(fault, variant)
    assert record.status == "fail" and re.search(complaint, record.reason), record.reason


@pytest.mark.parametrize("fault", BROKEN_GRAPHS)
def test_a_damaged_schedule_fails(planted, fault):
    record = planted(fault, "random-100")
    assert record.status == "fail" and BROKEN_GRAPHS[fault] in record.reason, record.reason


def test_a_renamed_function_is_an_error(launcher, tmp_path):
    copy = planting.Copy(tmp_path / "deepspeed")
    copy.replace("compile/backend.py", "_sync_memory_profile_complete", "_agree")
    with open_target(launcher, copy.tree) as target:
        record = untimed("schedule/agreement-no-group", target)
    assert record.status == "error" and "add its new name" in record.reason


@given(st.sampled_from(sorted(plans.SHAPES)), st.integers(1, 60), st.integers(0, 1000))
def test_a_plan_uses_every_parameter_and_reads_only_earlier_results(shape, size, seed):
    plan = plans.SHAPES[shape](size, seed)
    assert len(plan.parameters) == size and all(plan.users())
    for index, use in enumerate(plan.uses):
        assert all(earlier < index for earlier in use.inputs) and len(set(use.parameters)) == len(use.parameters)
