import pytest
from released.packing import unpack


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def restore(root, monkeypatch):
    """Unpacks a fixture into `root`, moves the home folder there, and returns the fixture's facts."""

    def restore(name, places=None):
        monkeypatch.setenv("HOME", str(root / "home"))
        return unpack(name, root, places)

    return restore
