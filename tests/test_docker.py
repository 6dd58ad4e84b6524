"""The image's scripts and the workflows', run without a container. `make image-test` tries the image itself."""

import json
import os
import platform
import re
import runpy
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from commands import CHECKOUT, git, run

DOCKER = CHECKOUT / "docker"
SCRIPTS = CHECKOUT / ".github" / "scripts"
QUICK = ["run", "--json", "dsparity-out/run.json"]


def pins(file):
    return dict(line.split("==") for line in file.read_text().splitlines() if not line.startswith("#"))


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


class Container:
    """The entry point, laid out as in the image, among programs that print their arguments."""

    def __init__(self, root):
        self.bin, self.data, self.suite = root / "bin", root / "data", root / "suite"
        for folder in (self.bin, self.data, self.suite):
            folder.mkdir()
        self._entry = shutil.copy(DOCKER / "entrypoint", root)
        shutil.copy(CHECKOUT / "asv.conf.json", self.suite)
        (self.bin / "python").symlink_to(sys.executable)
        for name in ("dsparity", "asv"):
            program(self.bin / name, f'printf "%s\\n" {name} "$@"')
        program(self.bin / "nvidia-smi", "exit 9")
        program(self.bin / "ld.so", "echo '  x86-64-v3 (supported, searched)'")

    def start(self, *arguments):
        return run(["env", "-i", f"PATH={self.bin}:/usr/bin:/bin", self._entry, *arguments], cwd=self.data)


@pytest.fixture
def container():
    with tempfile.TemporaryDirectory() as root:  # pytest's own folders are closed to other users
        Path(root).chmod(0o755)
        yield Container(Path(root))


@pytest.mark.parametrize(
    ("given", "started"),
    [
        ([], ["dsparity", *QUICK]),
        (["-k", "zero/* $(id)"], ["dsparity", *QUICK, "-k", "zero/* $(id)"]),
        (["track", "a..b"], ["dsparity", "track", "a..b"]),
        (["dsparity", "list"], ["dsparity", "list"]),
        (["asv", "run"], ["asv", "run"]),
    ],
)
def test_the_entry_point_starts_the_command_and_says_that_there_is_no_gpu(container, given, started):
    done = container.start(*given)
    assert done.stdout.splitlines() == started
    assert "run on the CPU" in done.stderr


def test_require_gpu(container):
    done = container.start("--require-gpu")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    program(container.bin / "nvidia-smi", "echo GPU 0")
    done = container.start("--require-gpu", "printenv", "DSPARITY_DEVICE")
    assert (done.stdout, done.stderr) == ("cuda\n", "")


def test_the_caches_and_asvs_results_go_to_the_folder(container):
    for path in container.start("printenv", "HOME", "DSPARITY_CACHE").stdout.splitlines():
        assert Path(path).is_relative_to(container.data)
    container.start("asv", "run")
    config = json.loads((container.data / "asv.conf.json").read_text())
    assert (config["benchmark_dir"], config["results_dir"]) == (str(container.suite / "benchmarks"), ".asv/results")
    (container.data / "asv.conf.json").write_text("mine")
    container.start("asv", "run")
    assert (container.data / "asv.conf.json").read_text() == "mine"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_root_becomes_the_folders_owner(container):
    os.chown(container.data, 4242, 4343)
    assert container.start("sh", "-c", "id -u; id -g").stdout.split() == ["4242", "4343"]
    assert (container.data / "dsparity-cache").stat().st_uid == 4242


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86's flags")
def test_ops_are_built_for_any_processor_with_avx2_and_again_for_an_older_one(container):
    command = [DOCKER / "portable-g++", "-march=native", "-D__AVX512__", "-dM", "-E", "-x", "c++", os.devnull]
    macros = set(re.findall(r"__AVX\w+", run(command).stdout))
    assert macros == {"__AVX__", "__AVX2__", "__AVX256__"}
    assert container.start("printenv", "DSPARITY_PREBUILT_OPS").stdout == ""
    program(container.bin / "ld.so", "echo '  x86-64-v3'")
    assert container.start("printenv", "DSPARITY_PREBUILT_OPS").stdout == "0\n"


def test_the_lock_meets_the_project_and_its_constraints():
    locked = pins(DOCKER / "requirements.lock")
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        version = locked.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"the lock does not meet {wanted}: run `make lock`"
    for name, version in pins(CHECKOUT / "constraints.txt").items():
        assert locked.get(canonicalize_name(name), version) == version, f"the lock has another {name}: run `make lock`"


def test_the_script_that_writes_the_lock_follows_what_each_package_needs():
    needs = {"a": ["b", "c; extra == 'more'"], "b": []}
    closure = runpy.run_path(str(DOCKER / "lock.py"))["closure"]
    assert closure(["a"], lambda wanted: ("1.0", needs[wanted.name])) == {"a": "1.0", "b": "1.0"}


def test_the_base_has_the_cuda_of_the_locked_torch():
    base = re.search(r"BASE=nvidia/cuda:([\d.]+)-devel-ubuntu24\.04", (CHECKOUT / "Dockerfile").read_text())[1]
    assert base.split(".") == pins(DOCKER / "cuda.lock")["cuda-toolkit"].split(".")[:3]


@pytest.fixture(scope="module")
def image_test():
    return runpy.run_path(str(DOCKER / "image_test.py"))


def test_the_build_gets_pips_settings_but_not_its_local_indexes(image_test, tmp_path):
    (tmp_path / "bundle").write_text("certificates")
    settings = {
        "index-url": "https://user:secret@example.invalid/simple",
        "extra-index-url": "file:///local/simple",
        "cert": str(tmp_path / "bundle"),
        "find-links": f"/absent {tmp_path}",
    }
    options = image_test["index_options"](settings, tmp_path)
    assert options[-2:] == ["--build-context", f"wheels={tmp_path}"]
    assert "user:secret" not in " ".join(options)
    expected = f"[global]\nindex-url = {settings['index-url']}\ncert = /run/secrets/ca\n"
    assert (tmp_path / "pip.conf").read_text() == expected


def test_the_base_is_debian_where_docker_cannot_pull(image_test, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path / "docker", "true")
    assert image_test["choose_base"]("docker", None).startswith("nvidia/cuda:")
    program(tmp_path / "docker", '[ "$1" != pull ]')
    assert image_test["choose_base"]("docker", None) == "dsparity-debian"
    program(tmp_path / "docker", "false")
    with pytest.raises(image_test["Failed"], match="no working docker or buildah"):
        image_test["choose_engine"](None)


def test_no_workflow_puts_an_expression_in_a_script():
    files = list((CHECKOUT / ".github").glob("*/*.yml"))
    jobs = [job for file in files for job in yaml.safe_load(file.read_text())["jobs"].values()]
    scripts = [step.get("run") or step.get("with", {}).get("script", "") for job in jobs for step in job["steps"]]
    assert any("dsparity track" in script for script in scripts)
    assert not any("${{" in script for script in scripts)


def test_only_a_runner_with_a_gpu_builds_on_nvidias_base():
    jobs = [
        job for file in CHECKOUT.glob(".github/*/*.yml") for job in yaml.safe_load(file.read_text())["jobs"].values()
    ]
    builds = [(job, step["run"]) for job in jobs for step in job["steps"] if "docker build" in step.get("run", "")]
    assert {("gpu" in job["runs-on"], "BASE=debian" in script) for job, script in builds} == {
        (True, False),
        (False, True),
    }


@pytest.fixture
def history(tmp_path):
    git(tmp_path, "init", "--quiet", "origin")
    for number in range(4):
        git(tmp_path / "origin", "commit", "--quiet", "--allow-empty", "--message", number)
    return tmp_path / "origin", git(tmp_path / "origin", "rev-list", "--reverse", "HEAD").split()


def test_the_nightly_range(history):
    origin, commits = history
    for first, expected in [("", (3, 3)), (commits[0], (0, 2)), (commits[2], (2, 3)), (commits[3], (3, 3))]:
        found = run([SCRIPTS / "next-range", origin, first, 2]).stdout
        assert found == "..".join(commits[end] for end in expected) + "\n"
    for first in ("--all", "HEAD; id", "f" * 40):
        done = run([SCRIPTS / "next-range", origin, first, 2])
        assert (done.returncode, done.stdout) == (2, "")


def test_the_results_branch_is_made_and_then_added_to(history, tmp_path):
    origin, _ = history
    for night, file in enumerate(["a.json", "b.json", "b.json"]):
        measured, clone = tmp_path / f"measured-{night}", tmp_path / f"clone-{night}"
        (measured / "results").mkdir(parents=True)
        for name in (f"results/{file}", "last-commit", "unexpected"):
            (measured / name).write_text(file)
        git(tmp_path, "clone", "--quiet", "--depth=1", origin.as_uri(), clone)
        done = run([SCRIPTS / "store-results", measured], cwd=clone)
        assert done.returncode == 0, done.stderr
    stored = git(origin, "ls-tree", "-r", "--name-only", "results").split()
    assert stored == ["last-commit", "results/a.json", "results/b.json"]
    assert git(origin, "rev-list", "--count", "results") == "2"
