"""An audit on the terminal."""

from collections.abc import Iterator

from dsparity.defects.audit import Audit, Finding, Move
from dsparity.defects.releases import Span
from dsparity.report.terminal import say
from dsparity.report.units import counted

_EFFECTS = {"silent": "silently wrong", "memory": "more memory", "traffic": "more traffic", "time": "slower"}


def show(audit: Audit, name: str) -> None:
    certain, possible = audit.certain, audit.defects[len(audit.certain) :]
    if possible or certain:
        say(f"{name} on DeepSpeed {audit.deepspeed}\n", "bold")
    for heading, findings in (
        ("This config has", certain),
        ("With a certain model, loop or machine it also has", possible),
    ):
        if findings:
            say(f"{heading} {counted(len(findings), 'known defect')}:", "bold")
            say("\n".join(line for one in findings for line in _lines(one)) + "\n")
    for move in audit.moves:
        say("\n".join(_of_move(move, audit)) + "\n")
    for warning in audit.warnings:
        say(f"warning: {warning}", "yellow")
    say(_conclusion(audit), "bold")


def _lines(finding: Finding) -> Iterator[str]:
    span = Span.model_validate(finding.model_dump(include=set(Span.model_fields)))
    yield f"  {finding.name}: {_EFFECTS.get(finding.effect, finding.effect)}, {span.words}"
    if finding.condition:
        yield f"    if {finding.condition}"
    unharmed = "" if finding.effect == "silent" else " Runs that finished have the right numbers."
    yield f"    {finding.harm}{f' ({finding.onset})' if finding.onset else ''}.{unharmed}"
    yield f"    {span.remedy(finding.workaround or '')}."


def _conclusion(audit: Audit) -> str:
    if not audit.certain:
        return f"No listed defect follows from this config alone in {audit.deepspeed}."
    names = ", ".join(one.name for one in audit.certain)
    if audit.nearest is None:
        return f"{audit.deepspeed} has {names}. No release is free of that, so use the workarounds."
    if audit.nearest == audit.newest:
        return f"{audit.deepspeed} has {names}. Take {audit.nearest}: it is the nearest and the newest release without."
    return (
        f"{audit.deepspeed} has {names}. The nearest release without is {audit.nearest}, and the newest {audit.newest}."
    )


def _of_move(move: Move, audit: Audit) -> Iterator[str]:
    role = {audit.nearest: "the nearest", audit.newest: "the newest"}.get(move.release, "the least affected")
    gains = [f"{verb} {', '.join(names)}" for verb, names in (("fixes", move.fixes), ("keeps", move.keeps)) if names]
    brings = f"brings in {counted(len(move.brings), 'known defect')}:" if move.brings else "brings in no listed defect."
    yield f"Moving to {move.release}, {role}, {'; '.join([*gains, brings])}"
    yield from (f"  {one.name}{f', if {one.condition}' if one.condition else f': {one.harm}'}" for one in move.brings)
