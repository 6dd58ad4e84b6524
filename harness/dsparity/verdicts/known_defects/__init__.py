"""Defects that stand in DeepSpeed's newest release. docs/findings.md shows each without the harness."""

from dsparity.verdicts.known_defects import core, loops, optimizers, parameters, saving
from dsparity.verdicts.signs import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = tuple(
    defect for module in (core, loops, optimizers, parameters, saving) for defect in module.DEFECTS
)
