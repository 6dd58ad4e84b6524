"""Defects that stand in DeepSpeed's newest release. docs/findings.md shows each without the harness."""

from dsparity.verdicts.known_defects import core, optimizers, parameters, saving
from dsparity.verdicts.signs import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = (*core.DEFECTS, *optimizers.DEFECTS, *parameters.DEFECTS, *saving.DEFECTS)
