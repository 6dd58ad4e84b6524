"""A cache that is damaged, shared or too large. Every test has one of its own."""

import ctypes
import gc
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import eventually, git, is_gone
from dsparity.processes.job import Failure, Job, Outcome, Process
from dsparity.runner.blame import blame
from dsparity.runner.launcher import open_launcher
from dsparity.schemas.errors import UsageError
from dsparity.schemas.settings import Settings
from dsparity.storage import cache, leases
from dsparity.storage.files import cache_dir, partial_of
from dsparity.versions import releases, specs

VERSIONS = ("0.14.4", "0.14.5")
OP = """
#include <Python.h>
#include <answer.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer"};
PyMODINIT_FUNC PyInit_answer() {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "value", ANSWER);
    return module;
}
"""


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    releases.updated()
    folder = tmp_path_factory.mktemp("archives")
    for version in VERSIONS:
        shutil.copy(cache_dir("sdists") / f"deepspeed-{version}.tar.gz", folder)
    return folder


@pytest.fixture
def own(archives, tmp_path, monkeypatch):
    """The cache's folder."""
    monkeypatch.setenv("DSPARITY_CACHE", str(tmp_path / "the caché"))
    monkeypatch.setenv("DSPARITY_RELEASES", str(archives))
    return tmp_path / "the caché"


@pytest.fixture
def fork(tmp_path):
    """A repository of three commits, each with a MiB of sources."""
    root = tmp_path / "fork"
    (root / "deepspeed").mkdir(parents=True)
    git(root, "init")
    for name in "abc":
        (root / "deepspeed" / "__init__.py").write_text(f"#{name * 2**20}")
        git(root, "add", "--all")
        git(root, "commit", "--message", name)
        git(root, "tag", name)
    return root


@pytest.fixture
def op(own, tmp_path):
    """A process that loads a native op which builds in a second."""
    source = tmp_path / "the sourcés" / "answer.cpp"
    source.parent.mkdir()
    source.write_text(OP)
    source.with_suffix(".h").write_text("#define ANSWER 42")
    return Process(
        name="rank 0", entry="jobs:answer_of_native_op", payload=str(source), env={"DSPARITY_CACHE": str(own)}
    )


def contents(root):
    return {
        path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes() for path in root.rglob("*")
    }


def test_a_damaged_tree_is_unpacked_again(own):
    root = specs.resolve("0.14.4", None).root
    whole, engine = contents(root), root / "deepspeed" / "runtime" / "engine.py"
    bytecode = root / "deepspeed" / "__pycache__" / f"__init__.{sys.implementation.cache_tag}.pyc"
    for damage in (
        lambda: engine.write_bytes(engine.read_bytes().replace(b"loss /", b"loss *")),
        (root / "csrc" / "includes" / "simd.h").unlink,
        (root / "deepspeed" / "accelerator").unlink,
        lambda: cache.beside(root, "checksum").write_bytes(b"\xff"),
    ):
        damage()
        assert contents(specs.resolve("0.14.4", None).root) == whole

    subprocess.run([sys.executable, "-m", "py_compile", root / "deepspeed" / "__init__.py"], check=True)
    specs.resolve("0.14.4", None)
    os.truncate(bytecode, 100)  # which also shows that sound bytecode was kept
    specs.resolve("0.14.4", None)
    assert not bytecode.exists()


def test_a_release_history_that_is_locked_or_damaged_is_repaired(own, archives, tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    shutil.copy(archives / "deepspeed-0.14.4.tar.gz", first)
    with monkeypatch.context() as patch:
        patch.setenv("DSPARITY_RELEASES", str(first))
        history = releases.updated()
    for lock in ("HEAD.lock", "config.lock", "refs/heads/master.lock"):  # as a killed git leaves them
        (history.path / lock).touch()
    commit = specs.resolve("0.14.5", None).revision.commit

    for pack in history.path.rglob("*.pack"):
        pack.chmod(0o644)
        os.truncate(pack, 1000)
    assert specs.resolve("0.14.5", None).revision.commit == commit


def test_damage_that_git_meets_only_on_reading_is_named(own):
    pack = max(releases.updated().path.rglob("*.pack"), key=lambda path: path.stat().st_size)
    pack.chmod(0o644)
    with pack.open("r+b") as file:
        file.seek(pack.stat().st_size // 2)
        file.write(bytes(2**16))
    with pytest.raises(UsageError, match=r"cannot read commit .*releases\.git .*delete that folder"):
        specs.resolve("0.14.4", None)


def test_a_damaged_mirror_is_cloned_again_and_the_repository_around_the_cache_is_left_alone(own, fork, tmp_path):
    git(tmp_path, "init")
    mirror = specs.open_repository(fork.as_uri())
    (mirror.path / "HEAD").unlink()
    assert specs.resolve("b", fork.as_uri()).revision.commit == git(fork, "rev-parse", "b")
    assert git(tmp_path, "for-each-ref") == ""


def test_a_native_op_is_built_once_by_two_jobs_and_again_when_damaged(launcher, op, own):
    def load():
        notes = []
        assert launcher.parent.run([op], 60, notes.append).values == (42,)
        return notes

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(load), pool.submit(load)]:
            job.result()
    (library,) = own.rglob("*.so")
    assert load() == []

    os.truncate(library, 5000)
    assert load()[0].startswith("building answer: 0 of 1 sources to compile")
    assert load() == []

    for file in (library, *own.rglob("*.o")):
        os.truncate(file, 500)
    assert load()[0].startswith("building answer: 1 of 1 sources to compile")


def test_a_source_is_compiled_once_for_all_versions_and_again_when_its_header_changes(launcher, own, tmp_path):
    def built(version, first, second):
        (folder := tmp_path / version).mkdir()
        (folder / "part.h").write_text(f"#define PART {second}\n")
        (folder / "part.cpp").write_text('#include "part.h"\nint part() { return PART; }\n')
        (folder / "answer.cpp").write_text(
            "#include <Python.h>\nint part();\n"
            'static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer", nullptr, -1};\n'
            "PyMODINIT_FUNC PyInit_answer() { PyObject *made = PyModule_Create(&definition);\n"
            f'PyModule_AddIntConstant(made, "value", {first} + part()); return made; }}\n'
        )
        payload, env = str(folder / "answer.cpp"), {"DSPARITY_CACHE": str(own)}
        notes, op = [], Process(name="rank 0", entry="jobs:answer_of_native_op", payload=payload, env=env)
        [value] = launcher.parent.run([op], 60, notes.append).values
        return value, notes[0].split()[2]

    assert [built("a", 40, 2), built("b", 50, 2), built("c", 50, 3), built("d", 40, 3)] == [
        (42, "2"),
        (52, "1"),
        (53, "1"),
        (43, "0"),
    ]


def test_ops_and_kernels_build_where_every_path_has_a_space(op, tmp_path, monkeypatch):
    (packages := tmp_path / "the packagés").symlink_to(sysconfig.get_path("platlib"))
    (temporary := tmp_path / "it's témporary").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    kernel = Process(name="rank 1", entry="jobs:answer_of_kernel")
    with open_launcher(Settings(device="cpu")) as launcher:
        assert launcher.parent.run([op.replace(env={}), kernel], 300) == Outcome(values=(42, 42))


def test_a_build_that_is_cut_short_leaves_no_compiler_and_no_lock(launcher, op, tmp_path):
    pid, stall, compiler = tmp_path / "pid", tmp_path / "stall", tmp_path / "g++"
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *" -c "*) [ -e {stall} ] && echo $$ >{pid} && exec sleep 600;; esac\nexec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    stall.touch()
    op = op.replace(env=op.env | {"CXX": str(compiler)})
    with launcher.parent.folder() as folder, launcher.parent.submit(Job(processes=(op,), timeout=60, folder=folder)):
        eventually(lambda: pid.exists() and pid.read_text())
    eventually(lambda: is_gone(int(pid.read_text())))

    stall.unlink()
    assert launcher.parent.run([op], 60).values == (42,)


def test_a_kernel_that_a_kill_cut_short_is_removed_or_named(own):
    (folder := cache_dir("inductor") / "ab").mkdir()
    whole = folder / "whole.so"
    subprocess.run(["g++", "-shared", "-x", "c++", "-", "-o", whole], input=b"int answer = 42;", check=True)
    for length in (0, 10, 5000, -1):
        (folder / f"{length}.so").write_bytes(whole.read_bytes()[:length])
    with leases.shared(folder.parent):  # as a run that may be linking them does
        cache.drop_cut_kernels()
    with pytest.raises(OSError, match="too short") as caught:
        ctypes.CDLL(folder / "10.so")
    detail = f"OSError: {caught.value}"
    stopped = blame(
        Failure(cause="exception", processes=("rank 0",), message="", detail=detail, packages=("deepspeed",))
    )
    assert (stopped.stop.cause, stopped.reason) == (
        "error",
        f"{folder / '10.so'} is damaged (file too short): delete it",
    )

    cache.drop_cut_kernels()
    assert list(folder.iterdir()) == [whole]


def test_the_limit_removes_what_was_used_longest_ago(own, fork, monkeypatch):
    roots = {name: specs.resolve(name, str(fork)).root for name in "abca"}
    (stranger := own / "trees" / "thesis").mkdir()
    (killed := partial_of(roots["c"])).mkdir()
    gc.collect()
    monkeypatch.setenv("DSPARITY_CACHE_GIB", str(2.5 / 1024))

    cache.trim()

    assert [name for name, root in roots.items() if root.exists()] == ["a", "c"]
    assert not list(own.glob(f"trees/{roots['b'].name}*"))
    assert (stranger.exists(), killed.exists()) == (True, False)
    assert specs.resolve("b", str(fork)).mentions("__init__.py", "bbb")


def test_runs_share_a_trim_until_the_limit_changes(own, fork, monkeypatch):
    monkeypatch.setenv("DSPARITY_CACHE_GIB", "0")
    cache.tend()
    root = specs.resolve("a", str(fork)).root
    gc.collect()
    cache.tend()
    assert root.exists()
    monkeypatch.setenv("DSPARITY_CACHE_GIB", "0.000001")
    cache.tend()
    assert not root.exists()


def test_a_removal_that_was_interrupted_is_ended_by_the_next(own, fork, monkeypatch):
    root = specs.resolve("a", str(fork)).root
    gc.collect()
    monkeypatch.setenv("DSPARITY_CACHE_GIB", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        cache.trim()
    assert partial_of(root).exists()
    cache.trim()
    assert not partial_of(root).exists()


def test_the_limit_spares_what_another_run_is_using_until_that_run_dies(own, fork, monkeypatch):
    program = f"""
from dsparity.versions import specs
repository = specs.open_repository({fork.as_uri()!r})
tree = specs.tree_at(repository, repository.find("a"))
print(repository.path, tree.root, sep="\\n", flush=True)
input()
"""
    monkeypatch.setenv("DSPARITY_CACHE_GIB", "0")
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True) as other:
        used = [own / other.stdout.readline().strip() for _ in range(2)]
        cache.trim()
        assert all(path.exists() for path in used)
        other.kill()
    cache.trim()
    assert not any(path.exists() for path in used)


@pytest.mark.parametrize("value", ["5G", "-1", "nan", "inf"])
def test_a_bad_limit_is_named(monkeypatch, value):
    monkeypatch.setenv("DSPARITY_CACHE_GIB", value)
    with pytest.raises(UsageError, match=f"DSPARITY_CACHE_GIB is '{value}'"):
        cache.limit()
