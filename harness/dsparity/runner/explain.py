"""Drops a failing training's traits one by one, until every one that is left is needed for it to fail."""

from dsparity.processes.parent import Notify
from dsparity.runner import emulation
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.runner.shrinking import shrink
from dsparity.schemas.record import Explanation, Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.training.drops import drops
from dsparity.training.features.registry import MEANINGS, deepspeed_config


def explain(scenario: Scenario, record: Record, target: Target, notify: Notify = lambda _: None) -> Explanation | None:
    """None for a scenario that did not fail, that has no traits, or whose failure is another package's."""
    if record.status != "fail" or record.stopped_by == "version" or record.evidence.culprit:
        return None
    scenario = scenario.fitted_to(target)
    if not isinstance(training := scenario.workload, Training):
        return None
    if record.reason.startswith(emulation.LABEL):
        scenario = scenario.replace(gpu_branches=True)
    kinds, reasons = {fault.kind for fault in record.faults}, [record.reason]
    needs_meters = not kinds & {"numbers", "nan"}

    def fails(name: str, rest: Training) -> bool:
        notify(f"trying without {name}")
        # Under another id, so that no known defect claims it.
        trial = scenario.replace(id="explain/trial", workload=rest, counterpart=None)
        tried = measure(trial, target, timed=False, metered=needs_meters, counted=False, controlled=False)
        if alike := tried.status == "fail" and bool(kinds & {fault.kind for fault in tried.faults}):
            reasons.append(tried.reason)
        return alike

    training = shrink(training, drops, fails)
    notify("")
    return Explanation(
        needs=tuple(reversed([name for name, _ in drops(training)])),
        meanings={
            name: MEANINGS[name] for name in (*training.loop_options, *training.model_options) if name in MEANINGS
        },
        reason=reasons[-1],
        config=deepspeed_config(training, record.provenance.placement.ranks),
    )
