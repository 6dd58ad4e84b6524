"""A check's outcome on the terminal: what was changed to run it, and then the verdict."""

from collections.abc import Sequence

from dsparity.analysis.changes import KIND_WORDS
from dsparity.analysis.checking import Outcome
from dsparity.configs.reading import shown
from dsparity.report import comparison
from dsparity.report.terminal import say, show_records
from dsparity.schemas.check import Adjustment

_NOTABLE_BYTES = 2e8
_BUCKETS = (
    "`tensors` includes DeepSpeed's buckets, which have their configured size however small the model is. "
    "`reduce_bucket_size` alone is 500 million elements by default"
)


def show(outcome: Outcome) -> None:
    record, *resumed = outcome.scenarios
    say(record.description, "bold")
    if outcome.adjustments:
        say("\n".join(["\nChanged for this check:", *_lines(outcome.adjustments)]))
    say()
    for records in (outcome.base_scenarios, [record]):
        if records:
            show_records(records)
            say()
    if outcome.comparison:
        comparison.show(outcome.comparison)
    if resumed:
        say(f"\n{resumed[0].description}", "bold")
        show_records(resumed)
        say()
    for warning in outcome.warnings:
        say(f"warning: {warning}")
    if record.unproven:
        say(f"DeepSpeed was given these settings, but this run cannot show that they act: {', '.join(record.unproven)}")
    if record.workload["kind"] != "training" and (record.metrics.tensor_bytes or 0) > _NOTABLE_BYTES:
        say(f"note: {_BUCKETS}")
    for note in outcome.notes:
        say(f"note: {note}")
    say(summary(outcome), "bold")


def summary(outcome: Outcome) -> str:
    version = outcome.scenarios[0].provenance.deepspeed.version
    what = "this config" if outcome.scenarios[0].workload["kind"] == "training" else "this script"
    sound = f"In {outcome.scenarios[0].evidence.covered}, DeepSpeed {version} trains {what} as plain PyTorch does"
    if outcome.exit_code == 0:
        return f"{sound}, with a little more traffic." if outcome.findings else f"{sound}."
    kinds = list(dict.fromkeys(KIND_WORDS[one.kind] for one in outcome.findings if not one.is_slight))
    only_costs = (
        outcome.exit_code == 1 and kinds and all(one.measure not in ("status", "error") for one in outcome.findings)
    )
    if only_costs and all(one.status == "pass" for one in outcome.scenarios):
        resumes = " and resumes the other's checkpoint" if len(outcome.scenarios) > 1 else ""
        return f"{sound}{resumes}, but costs more: {', '.join(kinds)}."
    problems = [f"{one.id} {one.status}: {one.reason}" for one in outcome.scenarios if one.status != "pass"]
    problems += [note for one in outcome.scenarios if one.status == "fail" for note in one.notes]
    problems += [f"{one.id} error on the base: {one.reason}" for one in outcome.base_scenarios if one.status == "error"]
    problems += [f"{one.kind}: {one.reason}" for one in outcome.findings if one.measure != "status"]
    culprits = [one.evidence.culprit for one in outcome.scenarios if one.status == "fail"]
    if culprits and culprits[0] and all(culprits) and not outcome.findings:
        return f"A finding for {culprits[0].package}, with DeepSpeed {version}: {'; '.join(problems)}"
    return f"{'A finding' if outcome.exit_code == 1 else 'No verdict'} for DeepSpeed {version}: {'; '.join(problems)}"


def _lines(adjustments: Sequence[Adjustment]) -> list[str]:
    """Several changes with one reason stand under it."""
    by_reason: dict[str, list[str]] = {}
    for one in adjustments:
        used = "left out" if one.used is None else shown(one.used)
        given = "" if one.given is None else f"{shown(one.given)} -> "
        by_reason.setdefault(one.why, []).append(f"{one.key}: {given}{used}")
    lines = []
    for why, changes in by_reason.items():
        lines += (
            [f"  {why}:", *(f"    {one}" for one in changes)]
            if changes[2:]
            else [f"  {one}  ({why})" for one in changes]
        )
    return lines
