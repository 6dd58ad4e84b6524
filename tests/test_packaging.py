"""dsparity as users get it: from a wheel or a git URL, and away from the checkout."""

import json
import shutil
import sys
import sysconfig
import venv
import zipfile

import pytest

from commands import CHECKOUT, git, run

CHEAP = "zero/stage0-fp32-mlp-torch-adam"
PIP = [sys.executable, "-m", "pip"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the working tree's sources, and the bytecode that running them leaves."""
    root = tmp_path_factory.mktemp("source")
    for name in (".gitignore", "README.md", "asv.conf.json", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, root)
    for name in ("benchmarks", "harness/dsparity", "docs"):
        shutil.copytree(CHECKOUT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        (root / name / "__pycache__").mkdir()
        (root / name / "__pycache__" / "stale.cpython-311.pyc").touch()
    git(root, "init", "--quiet")
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--message", "Sources")
    return root


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    done = run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source])
    assert done.returncode == 0, done.stderr
    return next(folder.glob("dsparity-*.whl"))


def test_the_wheel_carries_the_suite_and_the_assets_with_their_licences(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}
    tracked = git(source, "ls-files").splitlines()
    package = {name.removeprefix("harness/") for name in tracked if name.startswith("harness/")}
    suite = {f"dsparity/suite/{name}" for name in tracked if name.startswith(("benchmarks/", "asv.conf.json"))}
    assert contents.keys() == package | suite
    assert "dsparity/suite/benchmarks/zero.py" in contents
    assert not any("__pycache__" in name for name in contents)

    vendor = "dsparity/asv_plugin/vendor/"
    libraries = {name.rpartition("/")[0] for name in contents if name.startswith(vendor) and name.endswith(".js")}
    assert f"{vendor}jquery" in libraries
    for library in libraries:
        files = {name: text for name, text in contents.items() if name.startswith(f"{library}/")}
        assert any("LICENSE" in name or b"MIT license" in text[:500] for name, text in files.items()), library


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_elsewhere_track_writes_a_dashboard(origin, source, wheel, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    requirement = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    done = run([*PIP, "--python", python, "install", "--no-deps", "--no-compile", requirement])
    assert done.returncode == 0, done.stderr
    # The dependencies are borrowed. A folder named in a .pth has its own .pth files ignored, so the checkout is not.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = {"cwd": tmp_path, "PYTHONPATH": ""}
    assert run([python, "-c", "import dsparity; print(dsparity.__file__)"], **options).stdout.startswith(str(tmp_path))

    done = run([environment / "bin" / "dsparity", "track", "0.20.3..0.20.3", "-k", CHEAP], **options)
    assert done.returncode == 0, done.stderr
    html = tmp_path / "dsparity-out" / "html"
    assert (html / "vendor" / "jquery" / "jquery.min.js").is_file()
    scores = [json.loads(path.read_text()) for path in html.glob("graphs/arch-*/**/zero.*.track_score.json")]
    assert [[values for _, values in graph] for graph in scores] == [[[1]]]
