"""Runs a defect's script in a process that has already imported DeepSpeed, which saves that import for each."""

import runpy
import sys
from pathlib import Path
from typing import Any


def execute(script: str) -> dict[str, Any]:
    """Whether the defect is present, and what the script itself printed. A script that breaks raises."""
    printed = Path("printed").absolute()
    printed.touch()

    def keep(*words: object, **_: object) -> None:
        with printed.open("a", encoding="utf-8") as file:  # the script's own ranks write here too
            print(*words, file=file)

    status: object = 0
    sys.argv = [script]
    try:
        runpy.run_path(script, {"print": keep}, "__main__")
    except SystemExit as ending:
        status = ending.code
    if not isinstance(status, int) or status not in (0, 1):
        raise RuntimeError(f"the script exited with {status!r}")
    return {"is_present": bool(status), "output": printed.read_text(encoding="utf-8")}
