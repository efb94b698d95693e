import pytest

from benthic.policy.modes import Mode
from support.confined import Confined


@pytest.fixture
def start(project):
    started = []

    def start(folder=project, **env):
        started.append(Confined(folder, **env))
        started[-1].confinement.prepare_for(Mode.CONFINED)
        return started[-1]

    yield start
    for each in started:
        each.shell.close()
        each.plain.close()


@pytest.fixture
def box(start):
    return start()
