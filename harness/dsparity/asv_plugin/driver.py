"""Runs asv on the packaged suite, for `track` and `publish`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from asv.results import Results, get_filename
from asv.util import UserError

from dsparity.asv_plugin.orders import TrackOrder
from dsparity.processes.leftovers import temporary_folder
from dsparity.processes.process import die_with_parent
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.storage.results import RecordFolder
from dsparity.storage.series import Series

_POLL_SECONDS = 0.5


def run(order: TrackOrder, commits: Sequence[str], out: Path, tick: Callable[[], None]) -> None:
    """`asv run` over the commits, calling `tick` while it works."""
    with workplace(out, {}) as folder:
        (folder / "commits").write_text("\n".join(commits))
        arguments = ["run", "HASHFILE:commits", "--record-samples", "--no-interleave-rounds"]
        # 2 means that a benchmark raised, which the records explain.
        call(arguments, folder, order.send(), tick, accepted=(0, 2))


def is_stored(results: Path, series: Series, commit: str, scenario_ids: Sequence[str]) -> bool:
    """Whether asv's result file for the commit is there, and as new as its records."""
    file = results / get_filename(series.machine, commit, series.name)
    if not all(path.exists() for path in (file, file.with_name("machine.json"), results / "benchmarks.json")):
        return False
    try:
        stored = Results.load(str(file))
    except UserError as error:  # another version of asv wrote it
        raise UsageError(str(error)) from error
    listed = {
        (key.rpartition(".")[2], name)
        for key in stored.get_all_result_keys()
        for name in stored.get_result_params(key)[0]
    }
    records = [RecordFolder.of(results, series, commit).path(name) for name in scenario_ids]
    return all(("track_score", repr(name)) in listed for name in scenario_ids) and all(
        record.exists() and record.stat().st_mtime <= file.stat().st_mtime for record in records
    )


@contextlib.contextmanager
def workplace(out: Path, changes: dict[str, object]) -> Iterator[Path]:
    """A folder with the suite's asv.conf.json, pointed at `out`."""
    package = Path(__file__).parents[1]
    suite = package / "suite" if (package / "suite").is_dir() else package.parents[1]  # a wheel, or a checkout
    config = json.loads((suite / "asv.conf.json").read_text()) | changes
    config |= {"benchmark_dir": str(suite / "benchmarks")}
    config |= {f"{name}_dir": str(out.absolute() / name) for name in ("results", "html")}
    with temporary_folder() as folder:
        (folder / "asv.conf.json").write_text(json.dumps(config))
        yield folder


def call(
    arguments: list[str], folder: Path, env: dict[str, str], tick: Callable[[], None], accepted: tuple[int, ...] = (0,)
) -> None:
    log = folder / "asv.log"
    # asv starts in another folder, where a relative path would name something else.
    paths = {
        name: str(Path(value).absolute())
        for name in ("DSPARITY_CACHE", "DSPARITY_RELEASES")
        if (value := os.environ.get(name))
    }
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "asv", *arguments],
            cwd=folder,
            env=os.environ | paths | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=_interrupt_with_parent,
        )
    try:
        while process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            tick()
    finally:
        if process.poll() is None:
            process.send_signal(signal.SIGINT)  # the one signal that asv cleans up after
            process.wait()
    if process.returncode not in accepted:
        lines = log.read_text(errors="replace").strip().splitlines()
        raise HarnessError(f"asv {arguments[0]} failed: {' '.join(line.strip() for line in lines[-3:])}")


def _interrupt_with_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it in background jobs, and asv would inherit that
    die_with_parent(signal.SIGINT)
