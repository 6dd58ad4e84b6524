"""Runs the benchmarks inside asv's own process.

asv starts a process for each figure of each scenario, which costs as much as the scenario. Ours need none: they
only send jobs to a warm parent, or read a record.
"""

import contextlib
import io
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from asv.runner import Spawner
from asv_runner import discovery, run, setup_cache


class InProcess(Spawner):
    def create_setup_cache(self, benchmark_id: str, _timeout: float, params_str: str) -> tuple[str | None, str]:
        folder = tempfile.mkdtemp()
        said, status = _called(setup_cache._setup_cache, (self.benchmark_dir, benchmark_id, params_str), folder)
        return None if status else folder, said

    def run(
        self, name: str, params_str: str, profile_path: str, result_file_name: str, cwd: str, **_: object
    ) -> tuple[str, int]:
        return _called(run._run, (self.benchmark_dir, name, params_str, profile_path, result_file_name), cwd)


def discover(benchmark_dir: str, result_file: str) -> tuple[str, int]:
    return _called(discovery._discover, (benchmark_dir, result_file), Path(result_file).parent)


def _called(command: Callable[[Sequence[str]], None], arguments: Sequence[str], cwd: str | Path) -> tuple[str, int]:
    """The output and the exit status that its process would have had."""
    said, finders = io.StringIO(), list(sys.meta_path)
    try:
        with contextlib.chdir(cwd), contextlib.redirect_stdout(said):
            command(arguments)
    except Exception:
        return said.getvalue() + traceback.format_exc(), 1
    finally:
        sys.meta_path[:] = finders  # each command adds one
    return said.getvalue(), 0
