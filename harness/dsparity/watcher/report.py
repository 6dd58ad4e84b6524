"""Folds the ranks' events into one verdict."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal

from dsparity.watcher.events import Checked, Event, Finding, Remark, Started

Status = Literal["pass", "fail", "unjudged", "error"]
#: Given a finding and its engine, what to say of each known defect that it looks like, by the defect's name.
Naming = Callable[[Finding, Started], dict[str, str]]

_NO_ENGINE = (
    "no engine with an optimizer was seen. The job must call `deepspeed.initialize` after the watch has begun, "
    "in a Python that reads PYTHONPATH"
)
_LABELS = {"unjudged": "not judged", "note": "note", "error": "error"}


class Report:
    """What has been seen so far. Every rank may tell the same thing, and a fault that goes on is kept once."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self.engines: dict[int, Started] = {}
        self.checked: dict[tuple[int, int], Checked] = {}
        self._findings: dict[tuple[int | None, str, str], Finding] = {}
        self._remarks: dict[Remark, None] = {}
        self.defects: dict[Finding, dict[str, str]] = {}

    def add(self, event: Event) -> list[str]:
        """The lines to show for it, if it is news."""
        if isinstance(event, Started):
            is_new, self.engines[event.engine] = event.engine not in self.engines, event
            return [f"watching engine {event.engine} ({event.model}) on DeepSpeed {event.deepspeed}"] if is_new else []
        if isinstance(event, Checked):
            is_first = event.applied and not self.steps(event.engine)
            self.checked[event.engine, event.step] = event
            return [f"checked step {event.step} of engine {event.engine}"] if is_first else []
        if isinstance(event, Remark):
            is_new, self._remarks[event] = event not in self._remarks, None
            return [f"{_LABELS[event.kind]}: {_text(event)}"] if is_new else []
        if self._findings.setdefault((event.engine, event.quantity, event.symptom), event) is not event:
            return []
        engine = self.engines.get(event.engine or 0)
        self.defects[event] = self._naming(event, engine) if engine else {}
        return [f"fail: {event.message}", *(f"  {line}" for line in self.advice(event))]

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def advice(self, finding: Finding) -> list[str]:
        return [*(f"this looks like {one}" for one in self.defects[finding].values()), *filter(None, [finding.advice])]

    def steps(self, engine: int) -> list[int]:
        """The updates that were checked."""
        return [one.step for one in self.checked.values() if one.engine == engine and one.applied]

    def remarks(self, kind: str) -> list[str]:
        return [_text(one) for one in self._remarks if one.kind == kind]

    @property
    def unjudged(self) -> list[str]:
        named = self.remarks("unjudged")
        trained = [number for number, one in self.engines.items() if one.trains]
        excused = {one.engine for one in self._remarks if one.kind == "unjudged"}
        # One that is never stepped, beside one that is, only serves it.
        tried = {engine for engine, _ in self.checked} or trained
        idle = [f"engine {one} applied no step" for one in tried if not self.steps(one) and one not in excused]
        return [*named, *idle] if trained else [*named, _NO_ENGINE]

    @property
    def status(self) -> Status:
        if self._findings:
            return "fail"
        return "error" if self.remarks("error") else "unjudged" if self.unjudged else "pass"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1}.get(self.status, 2)

    @property
    def summary(self) -> str:
        if self.status == "fail":
            first, *more = self.findings
            return f"fail: {first.message}{f' (and {len(more)} more above)' if more else ''}"
        if self.status != "pass":
            return f"no verdict: {'; '.join(self.remarks('error') or self.unjudged)}"
        steps = {number: self.steps(number) for number in self.engines}
        counts = (f"engine {number}: {len(own)} of its first {max(own)}" for number, own in steps.items() if own)
        return f"pass: all holds in the steps that were checked ({'; '.join(counts)})"

    def document(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {
            "status": self.status,
            "exit_code": self.exit_code,
            "summary": self.summary,
            "engines": [dataclasses.asdict(one) | {"checked": self.steps(one.engine)} for one in self.engines.values()],
            "findings": [self._described(one) for one in self.findings],
            "unjudged": self.unjudged,
            "errors": self.remarks("error"),
            "notes": self.remarks("note"),
        }

    def _described(self, finding: Finding) -> dict[str, Any]:
        fields = {key: value for key, value in dataclasses.asdict(finding).items() if key not in ("words", "habits")}
        return fields | {
            "message": finding.message,
            "defects": [*self.defects[finding]],
            "advice": self.advice(finding),
        }


def shown(line: str) -> str:
    """Marked among the job's own output, and without the characters that would drive a terminal."""
    return "dsparity: " + re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) + "\n"


def _text(remark: Remark) -> str:
    return f"engine {remark.engine}: {remark.text}" if remark.engine else remark.text
