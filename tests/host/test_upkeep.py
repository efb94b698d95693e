"""What a host hides from logs, and what it clears away."""

import asyncio
import json
import random
from urllib.parse import quote, urlencode

from benthic.base.secrets import Redactor
from benthic.host.running import builds
from benthic.host.running.process import lines
from support.dcode import write


def test_a_secret_is_hidden_however_it_is_printed():
    chance = random.Random(3)
    for _ in range(300):
        parts = [
            "".join(chance.choices("ab/+= \\'\"é&%", k=4)).join(("Qz", "Xy"))
            for _ in range(chance.randint(1, 2))
        ]
        secret = "\n".join(parts)
        redact = Redactor([("SHORTER", secret[:5]), ("KEY", secret)])
        printers = (str, repr, ascii, json.dumps, quote, str.encode, lambda text: urlencode({"k": text}))
        for printed in (str(printer(secret)) for printer in printers):
            hidden = "".join(map(redact, printed.splitlines()))
            assert "[KEY]" in hidden and "Qz" not in hidden and "Xy" not in hidden, printed


def test_settings_stay_readable_and_a_urls_password_does_not():
    redact = Redactor([("A", "1"), ("B", "true"), ("DB", "postgresql://ada:hunter22@db/shop")])
    assert redact("1 true login failed for hunter22") == "1 true login failed for [DB]"


def test_a_line_of_any_length_is_survived():
    async def read():
        stream = asyncio.StreamReader()
        stream.feed_data(b"a" * 5_000_000 + b"\nnext\xff\r\nlast")
        stream.feed_eof()
        return [line async for line in lines(stream)]

    long, *rest = asyncio.run(read())
    assert len(long) < 600_000 and rest == ["next\ufffd", "last"]


def test_only_recent_builds_and_those_in_use_take_up_room(tmp_path):
    statuses = ["QUEUED", "DEPLOY_FAILED", *["DEPLOYED"] * 13]
    revisions = [{"build": str(age), "status": status} for age, status in enumerate(statuses)]
    for revision in revisions:
        for part in ("app", "venv"):
            (tmp_path / revision["build"] / part).mkdir(parents=True)
    builds.prune(list(tmp_path.iterdir()), revisions, in_use={"14"})
    apps, environments = (
        {int(path.parent.name) for path in tmp_path.glob(f"*/{part}")} for part in ("app", "venv")
    )
    assert (apps, environments) == ({0, *range(2, 12), 14}, {0, 2, 3, 14})


def test_bytecode_is_shared_only_for_the_very_same_files(tmp_path):
    old, new = (tmp_path / name / "venv/lib/python3/site-packages" for name in ("old", "new"))
    for name in ("same", "changed", "gone"):
        write(old / f"{name}.py", "a = 1")
        write(old / f"__pycache__/{name}.cpython-311.pyc", "compiled")
    write(new / "changed.py", "a = 2")
    (new / "same.py").hardlink_to(old / "same.py")
    builds.HostedBuild(tmp_path / "new").share_bytecode(builds.HostedBuild(tmp_path / "old"))
    assert [file.name for file in new.rglob("*.pyc")] == ["same.cpython-311.pyc"]
