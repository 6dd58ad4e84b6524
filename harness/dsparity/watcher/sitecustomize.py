"""`dsparity watch` copies this into the folder that it puts on PYTHONPATH, so each Python of the job runs it first."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _run_hidden(folder: Path) -> None:
    """The environment's own file of this name."""
    others = [one for one in sys.path if Path(one).absolute() != folder]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    try:
        from dsparity.watcher.joining import under_command

        under_command(Path(__file__).parent)
    finally:
        _run_hidden(Path(__file__).parent)
