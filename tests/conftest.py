import os
from pathlib import Path

import pytest
from hypothesis import settings

from dsparity.runner.station import Settings, mount, open_station
from dsparity.subject import specs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")

# Ranks import some of their entries from here.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
for name in ("REPO", "SUITE", "RANKS", "SEED", "TIMEOUT"):
    os.environ.pop(f"DSPARITY_{name}", None)
os.environ["DSPARITY_DEVICE"] = "cpu"


@pytest.fixture(scope="session")
def station():
    with open_station(Settings(device="cpu")) as station:
        yield station


@pytest.fixture(scope="session")
def rig(station):
    """The installed DeepSpeed, which constraints.txt pins."""
    with mount(station, specs.resolve(None, None)) as rig:
        yield rig
