import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

import checks
from dsparity.configs import accelerate
from dsparity.runner.launcher import open_launcher, open_target
from dsparity.schemas.settings import Settings
from dsparity.versions import launch_reader, specs
from trials import planting

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")

# Ranks import some of their entries from here.
_FOLDERS = map(str, Path(__file__).parents[:2])
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*_FOLDERS, os.environ.get("PYTHONPATH")]))
for name in ("REPO", "SUITE", "RANKS", "SEED", "TIMEOUT", "JOBS"):
    os.environ.pop(f"DSPARITY_{name}", None)
os.environ["DSPARITY_DEVICE"] = "cpu"
# The models are so small that threads only wait for each other, and on a busy machine for very long.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def launcher():
    with open_launcher(Settings(device="cpu")) as launcher:
        yield launcher


@pytest.fixture(scope="session")
def target(launcher):
    """The installed DeepSpeed, which constraints.txt pins."""
    with open_target(launcher, specs.resolve(None, None)) as target:
        yield target


@pytest.fixture(scope="session")
def copy(tmp_path_factory):
    """A copy of DeepSpeed for the faults of an engine. Turn on the ones that a test needs."""
    return planting.Copy(tmp_path_factory.mktemp("planted") / "Deep Speed é")


@pytest.fixture(scope="session")
def faulty(launcher, copy):
    """Turns faults on, and gives the copy as a target."""
    with open_target(launcher, copy.turn_on().tree) as target:
        yield lambda *faults, **options: copy.turn_on(*faults, **options) and target


@pytest.fixture(scope="module")
def accelerate_here():
    """The real Accelerate reads launch files in this process, which saves its import for each one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accelerate, "ask", lambda *given: json.loads(json.dumps(launch_reader.read(*given))))
        yield


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "net.py").write_text(checks.MODEL)
    return tmp_path / "net.py"
