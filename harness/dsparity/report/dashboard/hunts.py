"""What the hunts beside a results folder have found."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsparity.hunt import posting, scripts
from dsparity.hunt.notebook import FILE, Notebook
from dsparity.schemas.errors import UsageError


def summaries(out: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(out.glob(f"hunt/*/{FILE}")):
        with contextlib.suppress(UsageError):  # the hunt itself says what to do with a damaged one
            yield _summary(Notebook.open(file.parent), file.parent)


def _summary(book: Notebook, folder: Path) -> dict[str, Any]:
    findings = []
    for finding in book.new:
        script = folder / finding.draw.name / scripts.FILE
        source = script.read_text(encoding="utf-8") if finding.confirmed and script.exists() else None
        findings.append({"headline": posting.headline(finding), "message": finding.fault.message, "script": source})
    standing = sorted({finding.defect for finding in book.findings if finding.defect})
    return {
        "name": folder.name,
        "drawn": book.drawn,
        "seconds": book.seconds,
        "findings": findings,
        "standing": standing,
    }
