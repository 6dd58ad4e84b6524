"""The default `compare` of one change to the engine's step, which nearly every scenario reaches."""

import json
import shutil

from dsparity.processes.leftovers import temporary_folder
from dsparity.versions import specs
from trials.cost import commands
from trials.cost.row import Row

_MOST_SECONDS = 300
_LINE = "        self.global_steps += 1\n"


def measure(reduced: bool) -> list[Row]:
    package = specs.resolve(None, None).package
    with temporary_folder() as folder:
        engine = shutil.copytree(package, folder / "head" / "deepspeed") / "runtime" / "engine.py"
        engine.write_text(engine.read_text().replace(_LINE, _LINE.replace("+= 1", "= self.global_steps + 1")))
        words = [
            "compare",
            str(package.parent),
            "./head",
            "--json",
            "out.json",
            *(["--budget", "30s"] if reduced else []),
        ]
        seconds = commands.timed(words, folder).seconds
        document = json.loads((folder / "out.json").read_text())
    both, screened, findings = (len(document[key]) for key in ("scenarios", "passed_on_head", "findings"))
    measured = f"{seconds:.0f} s for {both} scenarios on both sides and {screened} on HEAD, with {findings} findings"
    return [Row("`compare` of one commit", f"{_MOST_SECONDS} s", measured, seconds <= _MOST_SECONDS)]
