"""Defects that stand in DeepSpeed's newest release. docs/findings.md shows each without the harness."""

from dsparity.verdicts.known_defects import core, gpu, loops, optimizers, parameters, saving
from dsparity.verdicts.signs import MISMATCH, KnownDefect

DEFECTS: tuple[KnownDefect, ...] = tuple(
    defect for module in (core, gpu, loops, optimizers, parameters, saving) for defect in module.DEFECTS
)


def may_fall_out_of_step(scenario_id: str) -> bool:
    signs = (sign for defect in DEFECTS if defect.lists(scenario_id) for sign in defect.signs)
    return any(MISMATCH in (sign.error or "") for sign in signs)
