import pytest
from hypothesis import settings

from dsparity.runner.station import Settings, mount, open_station
from dsparity.subject import specs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def station():
    with open_station(Settings(device="cpu")) as station:
        yield station


@pytest.fixture(scope="session")
def rig(station):
    """The installed DeepSpeed, which constraints.txt pins."""
    with mount(station, specs.resolve(None, None)) as rig:
        yield rig
