"""The commands of docs/guides/ run, and print what the pages show. Run by itself, it prints what one page's do."""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from commands import CHECKOUT, run
from dsparity.versions import specs

GUIDES = sorted((CHECKOUT / "docs/guides").glob("*.md"))
# A `console` block is run. Another is a file, if the line before it ends in a name and a colon.
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def sessions(page, folder, upstream):
    """Each command, with what the page shows and what it printed."""
    clone = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": f"url.{upstream}.insteadOf"}
    clone["GIT_CONFIG_VALUE_0"] = specs.UPSTREAM.removesuffix(".git")
    path, code = f"{Path(sys.executable).parent}:{os.environ['PATH']}", 0
    for name, language, text in BLOCK.findall(page.read_text()):
        if language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                shell = ["bash", "-c", f"exec 2>&1; (exit {code}); {command}"]
                done = run(shell, cwd=folder, PATH=path, COLUMNS=120, DSPARITY_DEVICE="", **clone)
                code = done.returncode
                yield command, shown, done.stdout
        elif name and language != "sh":
            (folder / name).write_text(text)


def masked(text):
    """Figures and folders differ from one machine to the next."""
    text = re.sub(r"(?<!\S)/\S*/", "/", text)
    return " ".join(re.sub(r"(?<![\w.])[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?(?![.\d]*\d)(ms|s|[kM]B)?", "#", text).split())


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_shows_what_its_commands_print(page, tmp_path):
    """The releases stand in for GitHub, so a line that names a commit cannot be the same."""
    ran = list(sessions(page, tmp_path, specs.open_repository("releases").path))
    assert len(ran) >= 4
    for command, shown, printed in ran:
        if command == "echo $?" or not shown:
            assert printed == shown, command
        rest = masked(printed)
        for line in (line for line in shown.splitlines() if not re.search(r"\b[0-9a-f]{8,40}\b", line)):
            for part in filter(None, map(masked, line.split("..."))):
                assert part in rest, f"{command}\ndid not print: {line}\n{printed}"
                rest = rest.partition(part)[2]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command, _, printed in sessions(Path(sys.argv[1]), Path(folder), sys.argv[2]):
            print(f"$ {command}\n{printed}", end="", flush=True)
