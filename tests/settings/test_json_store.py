import subprocess
import sys

import pytest

from benthic.base.errors import BenthicError
from benthic.settings.paths import JsonStore, UserPaths
from support.dcode import write

SAVER = """
import sys
from pathlib import Path
from benthic.settings.paths import JsonStore
from benthic.settings.paths import UserPaths
for n in range(10):
    with JsonStore(UserPaths(Path.home()), "x.json").update() as entries:
        entries[f"{sys.argv[1]}-{n}"] = n
"""


def test_five_processes_saving_together_lose_nothing(home):
    savers = [subprocess.Popen([sys.executable, "-c", SAVER, str(n)]) for n in range(5)]
    assert [saver.wait() for saver in savers] == [0] * 5
    store = JsonStore(UserPaths(home), "x.json")
    assert len(store.read()) == 50 and store.path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", ['{"version": 1, "entr', "[]", '{"version": 2, "entries": {}}'])
def test_an_unreadable_store_is_never_reset(home, content):
    store = JsonStore(UserPaths(home), "x.json")
    write(store.path, content)
    with pytest.raises(BenthicError, match=r"x\.json"), store.update():
        pass
    assert store.path.read_text() == content
