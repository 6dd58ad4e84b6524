"""Where there is no GPU, what needs only a GPU's code runs on the emulated one."""

import contextlib

from dsparity.runner.launcher import Target, emulating
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.verdicts.derivation import derived

#: Starts the messages of what a second run, on the emulated device, has found.
LABEL = "on an emulated GPU"


def is_needed(scenario: Scenario, target: Target) -> bool:
    return scenario.gpu_branches and target.launcher.emulates_at_need


def suited(scenario: Scenario, target: Target) -> contextlib.AbstractContextManager[Target]:
    """The target on the device that the scenario runs on."""
    return emulating(target) if is_needed(scenario, target) else contextlib.nullcontext(target)


def joined(record: Record, emulated: Record) -> Record:
    """A user's training on the CPU, with what its GPU branches have shown. The figures stay the CPU's."""
    stop, doubt = emulated.evidence.stop, emulated.evidence.doubt
    faults = (one.replace(message=f"{LABEL}: {one.message}") for one in emulated.faults)
    if stop and not emulated.faults:
        doubt = f"its GPU branches could not be tried: {stop.reason}"
    notes = (*record.evidence.notes, *(one for one in emulated.evidence.notes if one not in record.evidence.notes))
    evidence = record.evidence.replace(
        also_emulated=True,
        absent=tuple(dict.fromkeys((*record.evidence.absent, *emulated.evidence.absent))),
        doubt=record.evidence.doubt or (doubt and f"{LABEL}: {doubt}"),
        notes=notes if stop else (*notes, f"DeepSpeed's code for GPUs was judged too, {LABEL}"),
    )
    return derived(
        record.replace(
            faults=(*record.faults, *faults),
            proofs=tuple(dict.fromkeys((*record.proofs, *emulated.proofs))),
            unproven=tuple(one for one in record.unproven if stop or emulated.faults or one in emulated.unproven),
            evidence=evidence,
            detail=record.detail or emulated.detail,
            settled=record.settled and emulated.settled,
        )
    )
