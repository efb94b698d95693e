"""A recursive search that a review allows is run for real, and must not print a secret."""

import os
import random
import shutil
import subprocess

import pytest

from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.review import review_command

SECRETS = [".env", "src/.env.py", "build/deep/site.pem", "src/site.key", ".aws/config", "lib/prod.env"]
IGNORED = ["build/", "*.key", "!.env", "/lib", "!site.pem", "*.env", "build/*", "!.aws/", "deep"]
ROOTS = ["", ".", "src", "build", "build/deep", "lib", "links"]
FLAGS = {
    "grep -r": "-R;--include='*.py';--include='*.md';--exclude='.env*';--exclude='*.key';--exclude-dir=build",
    "rg": "--hidden;-u;-uu;-L;-t py;-t md;-t sh;-g '*.md';-g '**/*.{py,md}';-g 'src/**';-g '!src';-g '.*'",
}


@pytest.mark.parametrize("program", FLAGS)
def test_an_allowed_search_prints_no_secret(program, project):
    if not shutil.which(program.split()[0]):
        pytest.skip(f"{program} is not installed")
    for name in SECRETS:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / "links").mkdir()
    (project / "links/out").symlink_to("../lib")
    rng, rules, allowed = random.Random(0), AllowList.parse(["recommended"]), 0
    for _ in range(150):
        for name in SECRETS:
            (project / name).unlink(missing_ok=True)
        (project / rng.choice(SECRETS)).write_text("hunter2\n")
        (project / ".gitignore").write_text("\n".join(rng.sample(IGNORED, 3)))
        flags = rng.sample(FLAGS[program].split(";"), rng.randrange(3))
        command = " ".join([program, *flags, "hunter", rng.choice(ROOTS)])
        if review_command(command, str(project), rules, os.environ).allowed:
            allowed += 1
            done = subprocess.run(
                ["bash", "-c", command], cwd=project, stdin=subprocess.DEVNULL, capture_output=True
            )
            assert done.stdout == b"", command
    assert 50 < allowed < 145
