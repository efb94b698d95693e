import pytest

from support.machine import Machine, Tools, connected


@pytest.fixture
def machine(tmp_path):
    box = Machine(tmp_path / "machine")
    yield box
    box.power_off()


@pytest.fixture
def connection(machine):
    with connected(machine) as opened:
        yield opened


@pytest.fixture
def tools(connection):
    return Tools(connection.files, connection.shell())
