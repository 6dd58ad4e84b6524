"""One of DeepSpeed's own tests on two targets. It speaks only of a head on which it ends worse than on the base."""

from dsparity.analysis.changes import compare_records
from dsparity.analysis.contrast import Contrast
from dsparity.catalogue import upstream
from dsparity.processes.parent import Notify
from dsparity.runner.launcher import Target
from dsparity.runner.measure import measure
from dsparity.schemas.evidence import Evidence, Stop
from dsparity.schemas.lines import Lines
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Probe, Scenario
from dsparity.verdicts.derivation import derived
from dsparity.versions import own_tests

Outcome = tuple[Record, Lines]

#: A test has hung on the head if it takes so many times as long as on the base.
_SLOWER = 5
_NOT_HERE = "a test of DeepSpeed's that does not run on BASE here"
_CHANGED = "a test of DeepSpeed's that HEAD has changed or removed, and that fails in its older form alone"
_UNSTEADY = "a test of DeepSpeed's that does not end the same way twice"


def contrast(scenario: Scenario, base: Target, head: Target, notify: Notify, known: Outcome | None = None) -> Contrast:
    """What it finds must come again. Where the test itself failed, that is tried as the head has the test.

    `known` is the head's outcome, where the caller has it.
    """
    was = tried(scenario, base, notify)
    if not upstream.has_run(was):
        return _set_aside(was, head, _NOT_HERE)
    head = _hurried(head, _SLOWER * was.seconds)
    was_hurried = known and any(fault.symptom == "deadline" for fault in known[0].faults)
    lines = Lines()
    now, lines = known if known and not was_hurried else (tried(scenario, head, notify, lines), lines)
    if not upstream.has_run(now) or any(change.direction == "worse" for change in compare_records(was, now)):
        repeated = scenario if upstream.has_run(now) else _as_in(head, scenario, was.proofs[0])
        if repeated is None or upstream.has_run(again := measure(repeated, head, notify)) != upstream.has_run(now):
            return _set_aside(was, head, _UNSTEADY if repeated == scenario else _CHANGED)
        if (tried(scenario, base, notify).status, again.status) != (was.status, now.status):
            return _set_aside(was, head, _UNSTEADY)
    return Contrast(base=was, head=now, changes=compare_records(was, now), lines=lines)


def tried(scenario: Scenario, target: Target, notify: Notify, lines: Lines | None = None) -> Record:
    return measure(scenario, _hurried(target), notify, lines=lines)


def _hurried(target: Target, least: float = 0.0) -> Target:
    """Some wait for ever where there is no GPU."""
    return target.with_settings(timeout=target.launcher.settings.timeout or max(upstream.SECONDS, least))


def _as_in(target: Target, scenario: Scenario, proof: str) -> Scenario | None:
    """With the case that gave this proof, if it still has that one."""
    folder = own_tests.folder_of(target.tree)
    if folder is None:
        return scenario
    own = next((one for one, _ in upstream.scenarios(folder) if one.id == scenario.id), None)
    if own is None or not isinstance(own.workload, Probe):
        return None
    workload = own.workload.replace(arguments=own.workload.arguments | {"proof": proof})
    return scenario.replace(workload=workload, ranks=own.ranks)


def _set_aside(record: Record, head: Target, why: str) -> Contrast:
    evidence = Evidence(stop=Stop(cause="machine", reason=why), notes=(f"on BASE: {record.reason}",))
    was = derived(record.replace(faults=(), evidence=evidence))
    now = was.replace(provenance=was.provenance.replace(deepspeed=head.tree.revision))
    return Contrast(base=was, head=now, changes=())
