import importlib.metadata
import json
import os
import pty
import re
import subprocess
import sys
import termios

import pytest
from junitparser import JUnitXml

from commands import DSPARITY, dsparity, git, run
from trials import PINNED

CHEAP = "zero/stage0-fp32-mlp-torch-adam"


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["list", "--suite", "full"]])
def test_help_and_list_do_not_import_torch(arguments):
    done = run([sys.executable, "-X", "importtime", *DSPARITY[1:], *arguments])
    assert done.returncode == 0
    assert not re.search(r"\| +(torch|deepspeed|transformers)$", done.stderr, re.MULTILINE)


def test_version_is_the_package_s():
    assert dsparity("--version").stdout == f"dsparity {importlib.metadata.version('dsparity')}\n"


def test_list_json(tmp_path):
    done = dsparity("list", "-k", CHEAP, "--json", tmp_path / "new" / "list.json")
    description = "Stage 0, fp32, mlp, torch's AdamW passed in"
    assert done.stdout == f"{CHEAP}  {description}\n"
    assert json.loads((tmp_path / "new" / "list.json").read_text()) == {
        "schema": 1,
        "scenarios": [{"id": CHEAP, "description": description}],
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "-k", "zeor/*"], "did you mean 'zero/*'"),
        (["list", "-k", "zero/*", "-k", "[red]"], "matches '[red]'"),
        (["list", "--suite", "quick", "-k", "*nvme*"], "the full suite has some"),
        (["run", "--suite", "huge"], "'huge'"),
        (["run", "--ranks", "0"], "--ranks"),
        (["run", "--jobs", "0"], "--jobs"),
        (["run", "--timeout", "nan"], "--timeout"),
        (["run", "--json", "."], "it is a directory"),
        (["run", "--json", "file/out.json"], "not a writable directory"),
        (["run", "--deepspeed", "0.99.0"], "no release 0.99.0"),
        (["run", "--deepspeed", "0.9.0"], "too old"),
        (["run", "--deepspeed", "."], "not a DeepSpeed source tree"),
        (["run", "--deepspeed", "./absent"], "not a directory"),
        (["run", "--deepspeed", "nope", "--repo", "other"], "no branch, tag or commit named 'nope'"),
        (["run", "--deepspeed", "HEAD", "--repo", "other"], "is not DeepSpeed"),
        (["run", "--deepspeed", "HEAD", "--repo", "."], "not a git repository"),
        (["run", "--deepspeed", "HEAD", "--repo", "file:///absent.git"], "cannot reach file:///absent.git"),
        (["track", "0.20.3..0.19.9"], "does not come before"),
        (["track", "0.20.3.."], "not a range"),
        (["track", "0.20.3", "--shard", "0/2"], "I from 1 to N"),
        (["publish", "--merge", "other"], "no results to merge"),
        (["track", "0.20.2..0.20.3", "--out", "."], "publishing would delete it"),
        (["publish"], "holds no results"),
        (["serve"], "holds no dashboard"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(tmp_path, arguments, words):
    (tmp_path / "file").touch()
    (tmp_path / "html").mkdir()
    (tmp_path / "html" / "thesis.html").touch()
    git(tmp_path, "init", "other")
    git(tmp_path / "other", "commit", "--allow-empty", "-m", "Empty")

    done = dsparity(*arguments, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"dsparity: .*\n", done.stderr)
    assert words in done.stderr


def test_a_finding_exits_1_with_plain_output_and_json(copy, tmp_path):
    root = copy.turn_on(("raises", "[red]\x1b"), stage=1).root
    (tmp_path / "copy").symlink_to(root)
    inherited = {"RANK": 7, "WORLD_SIZE": 8, "MASTER_PORT": 1, "DS_ACCELERATOR": "cuda"}

    done = dsparity(
        "run",
        "--deepspeed",
        "copy",
        "-k",
        "zero/stage[01]-fp32-mlp-torch-adam",
        *("--seed", 5, "--jobs", 2),
        "--json",
        "out.json",
        cwd=tmp_path,
        **inherited,
    )

    assert done.returncode == 1, done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert "raised RuntimeError: [red]" in done.stdout
    assert (
        f"repeat: dsparity run -k zero/stage1-fp32-mlp-torch-adam --deepspeed '{root}' --device cpu --ranks 2 --seed 5"
        in done.stdout
    )
    document = json.loads((tmp_path / "out.json").read_text())
    passed, failed = document["scenarios"]
    assert (document["schema"], passed["status"], failed["status"]) == (1, "pass", "fail")
    measures = ("max_diff", "step_seconds", "traffic_bytes", "traffic_calls", "host_bytes")
    assert all(passed["metrics"][name] > 0 and failed["metrics"][name] is None for name in measures)
    assert passed["provenance"]["placement"] == {
        "device": "cpu",
        "backend": "gloo",
        "ranks": 2,
        "nodes": 1,
        "shared_gpu": False,
    }
    assert (passed["provenance"]["seed"], passed["provenance"]["deepspeed"]["version"]) == (5, PINNED)


def test_a_run_that_is_cut_short_names_what_did_not_run(tmp_path):
    files = ["--json", tmp_path / "run.json", "--junit", tmp_path / "run.xml"]
    command = [*DSPARITY, "run", "-k", "training/stage?-accumulation*", "--untimed", "--jobs", "1", *files]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[2/"))
        process.terminate()
        out = process.communicate()[0]
    document = json.loads(files[1].read_text())
    done, left = len(document["scenarios"]), document["unmeasured"]
    [suite] = JUnitXml.fromfile(str(files[3]))
    assert (process.returncode, done >= 2, len(left) > 2) == (143, True, True)
    assert f"did not run {', '.join(left)}" in out
    assert out.splitlines()[-1].startswith(f"interrupted: {len(left)} of {done + len(left)} did not run; ")
    assert [case.name for case in suite if case.result and "did not run" in case.result[0].message] == left


def test_nothing_measured_exits_2():
    done = dsparity("run", "-k", "zero/*llama1b")
    assert done.returncode == 2
    assert "needs a CUDA GPU" in done.stdout
    assert "nothing was judged" in done.stderr


def test_on_a_terminal_there_is_a_bar_and_the_table_fits():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 72))
    env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")} | {"TERM": "xterm"}
    output = b""
    with subprocess.Popen(
        [*DSPARITY, "run", "-k", CHEAP], stdin=theirs, stdout=theirs, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        with pytest.raises(OSError, match="Input/output error"):  # how a terminal ends
            while True:
                output += os.read(ours, 4096)
    os.close(ours)
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode()).splitlines()
    assert process.returncode == 0
    assert any("0/1" in line for line in lines)
    assert any(re.match(rf"{CHEAP} +pass +\S+e-0\d +\S+ms +\S+kB", line) for line in lines)
    assert max(map(len, lines)) <= 72
