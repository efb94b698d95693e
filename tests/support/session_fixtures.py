"""Fixtures for the folders whose tests drive a Session in this process."""

import asyncio

import pytest

from support.dcode import write
from support.live_session import LiveSession


@pytest.fixture
def open_session(server, project):
    """Opening a session closes the one before, so that it can resume its thread."""
    opened = []

    def open_session(*args, **options):
        if opened:
            opened.pop().session.close()
        opened.append(LiveSession(runner, server, project, *args, **options))
        return opened[-1]

    with asyncio.Runner() as runner:
        yield open_session
        for live in opened:
            live.session.close()


@pytest.fixture
def configure(home):
    return lambda text: write(home / ".deepagents" / "config.toml", text)
