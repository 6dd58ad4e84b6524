"""Brings stored records up to today's format as they are read. The files stay as they are."""

import re
from typing import Any

from dsparity.schemas.fault import WHILE_TIMED
from dsparity.schemas.record import FORMAT

_NUMBER = r"-?\d[\d.]*(?:e[-+]?\d+)?"
_WHO = r"(?:rank (?P<rank>\d+)|the import)"
_MISMATCH = r"(?:: the ranks are out of step, .*)?$"
#: Formats 1 and 2 have these names in a training's fields, and in those of its precision and model.
_RENAMED = {"engine": "loop", "habits": "loop_options", "wire": "communication", "quirks": "options"}
#: They may have faults with only a message to say what they are. The first entry that fits gives the rest.
_SYMPTOMS = {
    "exception": rf"^crash: {_WHO} raised (?P<exception>\w+): (?P<error>.*?){_MISMATCH}",
    "exit": rf"^crash: {_WHO} (?P<error>.*?){_MISMATCH}",
    "out-of-step": r"^hang: .*out of step",
    "deadline": r"^hang: ",
    "unproven": r"^the path did not run: expected that (?P<expected>.*?), but saw (?P<seen>.*)",
    "leak": r"^leak: ",
    "gathered": r"of the parameters are gathered at once",
    "small-buckets": r"reduce-scatters a step",
    "scaled-together": rf"all tensors pooled is scaled by (?P<factor>{_NUMBER})",
    "share-scaled": rf"has the contribution of \w+ (?P<rank>\d+) scaled by (?P<factor>{_NUMBER})",
    "share-lost": r"lacks the contribution of \w+ (?P<rank>\d+)",
    "scaled": rf" is scaled by (?P<factor>{_NUMBER})",
    "zeros": r" is missing: ",
    "partly-missing": r" is missing in ",
    "missing": r" is missing$",
    "wrong": r" is wrong \(",
    "not-zero": r" should be zero",
    "shape": r" has shape \(",
    "not-finite": r" has (NaN|inf)",
    "not-as-given": r" is not what the model was given",
    "moved-early": r" has moved before the first step",
    "stale": r" is not its master weight",
    "ranks-differ": r" on rank (?P<rank>\d+) differs from rank 0's",
    "not-as-trained": r" is not the trained one",
    "frozen-moved": r"though it is frozen",
    "scales-differ": r"their loss scales are",
    "scale-moved": r"the loss scale went from",
    "no-step": r"^no step was applied",
    "skipped": r"the update was skipped",
    "overflow-applied": r"the update was applied",
    "count-ahead": r"step count is 1 ahead",
    "graph-raises": r"^the graph that the passes left raised (?P<error>.*)",
    "node-lost": r"^the schedule lacks ",
    "node-gained": r"^the schedule has gained ",
    "disorder": r"^the schedule ",
    "rule-broken": r"^the scheduler broke the rule that (?P<expected>[^:]*)",
    "backfill": r"^after the backfill|^a backfilled graph",
    "acted-on-gap": r"profile of \w+ is incomplete$",
    "disagreement": r"calls the profile",
    "reused": r"^Inductor may reuse",
}


def upgraded(record: Any) -> Any:
    """`record` is whatever JSON a file holds. What is no record is returned as it is, for the schema to refuse."""
    try:
        if record["schema"] not in range(1, FORMAT):
            return record
        return record | {
            "schema": FORMAT,
            "workload": _workload(record["workload"]),
            "faults": list(map(_with_symptom, record["faults"])),
            "evidence": record.get("evidence") or _evidence(record),
        }
    except (KeyError, TypeError, AttributeError):
        return record


def _workload(stored: dict[str, Any]) -> dict[str, Any]:
    def renamed(fields: dict[str, Any]) -> dict[str, Any]:
        return {_RENAMED.get(name, name): value for name, value in fields.items()}

    if stored["kind"] != "training":
        return stored
    parts = {name: renamed(stored[name]) for name in ("precision", "model")}
    if not parts["model"].get("detached"):  # where it is set, it keeps a project's older series apart from today's
        parts["model"].pop("detached", None)
    return renamed(stored) | parts | {"lossy": bool(stored["lossy"])}


def _evidence(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has a status and a reason in its place."""
    status, reason = record["status"], record["reason"]
    if reason.startswith(("needs ", "cannot run under")) or not record["settled"]:
        lacking = "machine"
    else:
        lacking = "version" if reason.startswith("this DeepSpeed") else "stack"
    cause = {"skip": lacking, "error": "error"}.get(status)
    return {
        "rule": 0,
        "stop": cause and {"cause": cause, "reason": reason},
        "doubt": reason if status == "unjudged" else None,
        "notes": [note for note in record["notes"] if "known defect" not in note],
    }


def _with_symptom(fault: dict[str, Any]) -> dict[str, Any]:
    message = fault["message"]
    if "symptom" in fault:  # gloo's abort was once the only way in which such ranks were found out
        return fault | {"symptom": "out-of-step"} if fault["symptom"] == "exit" and "out of step" in message else fault
    for symptom, pattern in _SYMPTOMS.items():
        if match := re.search(pattern, message.removeprefix(WHILE_TIMED), re.DOTALL):
            return fault | match.groupdict() | {"symptom": symptom, "while_timed": message.startswith(WHILE_TIMED)}
    return fault
