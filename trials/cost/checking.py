"""How soon `check` gives its verdict on a warm cache."""

import json
import statistics
import tempfile
from pathlib import Path

from trials.cost import commands
from trials.cost.row import Row

_CONFIG = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}, "gradient_accumulation_steps": 4}
#: The options, and how many bare imports the verdict may take.
_CASES = (((), 3), (("--model", "openai-community/gpt2"), 6))


def measure(reduced: bool) -> list[Row]:
    rows, bare = [], commands.bare_import()
    with tempfile.TemporaryDirectory() as name:
        Path(name, "config.json").write_text(json.dumps(_CONFIG))
        for options, most in _CASES:
            runs = [commands.timed(["check", "config.json", *options], Path(name)) for _ in range(1 if reduced else 3)]
            verdict = statistics.median(one.until("its numbers are right") for one in runs)
            whole = statistics.median(one.seconds for one in runs)
            what = f"the verdict of `{' '.join(['check CONFIG', *options])}`, in bare imports of DeepSpeed"
            measured = f"{verdict / bare:.1f} ({verdict:.1f} s, {bare:.1f} s); {whole:.0f} s to its end"
            rows.append(Row(what, f"at most {most}", measured, verdict <= most * bare))
    return rows
