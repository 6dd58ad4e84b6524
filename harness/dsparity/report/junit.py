"""A run or a comparison as JUnit XML, with one test case a scenario."""

import re
from collections.abc import Iterable

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from dsparity.analysis.comparison import Comparison
from dsparity.report import outline
from dsparity.report.terminal import printable
from dsparity.schemas.record import Record, RunDocument

#: What XML cannot hold, beyond control characters.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_EMULATED = "run on an emulated GPU"


def of_run(document: RunDocument) -> bytes:
    return _render("dsparity run", map(_of_record, document.scenarios), document.unmeasured)


def of_comparison(comparison: Comparison) -> bytes:
    """A case fails where its scenario got worse."""
    cases = [_of_pair(comparison, *pair) for pair in comparison.pairs]
    if untested := outline.untested(comparison.lines):
        cases.append(_named("changed lines"))
        cases[-1].result = [Skipped(untested)]
    return _render(outline.heading(comparison), cases, comparison.unmeasured)


def _render(title: str, cases: Iterable[TestCase], unmeasured: Iterable[str]) -> bytes:
    suite = TestSuite(_text(title))
    for case in cases:
        suite.add_testcase(case)
    for name in unmeasured:
        case = _named(name)
        case.result = [Error("did not run: the command was interrupted before this scenario ended")]
        suite.add_testcase(case)
    document = JUnitXml("dsparity")
    document.add_testsuite(suite)
    document.update_statistics()
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + document.tostring() + b"\n"


def _named(scenario: str) -> TestCase:
    return TestCase(scenario, classname=scenario.partition("/")[0])


def _of_record(record: Record) -> TestCase:
    case = _named(record.id)
    case.time = record.seconds
    if record.is_emulated:
        case.system_out = _EMULATED
    if record.status in ("fail", "error"):
        result = (Failure if record.status == "fail" else Error)(_text(record.reason))
        result.text = _text(f"repeat: {record.reproduce['native']}\n{record.detail or ''}")
        case.result = [result]
    elif record.status != "pass":
        case.result = [Skipped(_text(f"{record.status}: {record.reason}"))]
    return case


def _of_pair(comparison: Comparison, base: Record, head: Record) -> TestCase:
    case = _named(head.id)
    case.time = base.seconds + head.seconds
    errors = [f"on {side}: {record.reason}" for side, record in comparison.errors if record.id == head.id]
    findings = [change for change in comparison.findings if change.scenario == head.id]
    standing = [change for change in comparison.standing if change.scenario == head.id]
    if errors:
        case.result = [Error(_text("; ".join(errors)))]
    elif findings:
        lines = [f"{change.kind}: {outline.describe(change)}" for change in findings]
        failure = Failure(_text(lines[0]), findings[0].kind)
        failure.text = _text("\n".join([*lines, f"repeat: {head.reproduce['native']}", head.detail or ""]))
        case.result = [failure]
    elif standing:  # no regression, and no pass either
        case.result = [Skipped(_text(f"broken on both sides: {standing[0].reason}"))]
    elif head.status != "pass":
        case.result = [Skipped(_text(f"{head.status}: {head.reason}"))]
    remarks = [
        *((one.scenario, f"acknowledged: {outline.describe(one)}: {one.because}") for one in comparison.acknowledged),
        *((one.scenario, f"inconclusive: {one.reason}") for one in comparison.inconclusive),
        *((one.scenario, f"better: {outline.describe(one)}") for one in comparison.mended),
    ]
    remarks += [(head.id, _EMULATED)] if head.is_emulated else []
    if own := [remark for scenario, remark in remarks if scenario == head.id]:
        case.system_out = _text("\n".join(own))
    return case


def _text(text: str) -> str:
    return _NOT_XML.sub("?", printable(text))
