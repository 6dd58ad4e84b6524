"""Makes `asv continuous` fail on every verdict that `dsparity compare` would.

A score cannot show a scenario that is no longer judged, nor a second fault in one that was already broken.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asv.commands.compare import Compare
from asv_runner.console import color_print

from dsparity.analysis.changes import compare_records
from dsparity.analysis.comparison import lost_verdict
from dsparity.storage.results import RecordFolder


def install() -> None:
    print_table, started = Compare.print_table, datetime.now(UTC)

    def with_verdicts(conf: Any, base: str, head: str, **options: Any) -> tuple[bool, bool]:
        worsened, improved = print_table(conf, base, head, **options)
        for line in worse(Path(conf.results_dir), base, head, started):
            color_print(line, "red")
            worsened = True
        return worsened, improved

    Compare.print_table = staticmethod(with_verdicts)


def worse(results: Path, base: str, head: str, since: datetime) -> Iterator[str]:
    """A line for each verdict that got worse from one commit to the other, of those measured since then."""
    for folder in sorted(results.glob(f"*/{head[:8]}-*.records")):
        earlier = RecordFolder(folder=folder.with_name(base[:8] + folder.name[8:]))
        for now in RecordFolder(folder=folder).records():
            if now.started < since or (was := earlier.get(now.id)) is None:
                continue
            changes = (one for one in compare_records(was, now) if (one.measure, one.direction) == ("status", "worse"))
            reasons = [one.reason for one in changes] or ([now.reason] if lost_verdict(was, now) else [])
            yield from (f"{now.id}: {was.status} -> {now.status}: {reason}" for reason in reasons)
