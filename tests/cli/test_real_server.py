"""Runs only with `--llama-server URL`: small jobs for a real model, checked by their effects."""

import tempfile
from pathlib import Path

import pytest

from support.dcode import write

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def project():
    """A model this small miscopies a path as long as pytest's, and mistakes one just under /tmp for /tmp."""
    with tempfile.TemporaryDirectory(prefix="dev") as folder:
        Path(folder, "shop", ".git").mkdir(parents=True)
        yield Path(folder, "shop").resolve()


@pytest.fixture
def job(request, dcode, home):
    url = request.config.getoption("--llama-server") or pytest.skip("needs --llama-server URL")
    config = f'[models]\ndefault = "llama:any"\n[models.providers.llama]\nbase_url = "{url}/v1"'
    write(home / ".deepagents/config.toml", config)

    def job(*args):
        limits = ["--model-params", '{"temperature": 0, "max_tokens": 400}', "--max-turns", "8"]
        return dcode.events(*args, *limits, "-S", "all", wire=None, timeout=800)[-1]["answer"]

    return job


def test_it_reads_a_file_in_the_working_folder(job, project):
    write(project / "notes.txt", "The door code is 7391.\n")
    assert "7391" in job("-n", "Read notes.txt and tell me the door code.")


def test_it_writes_a_file(job, project):
    job("-n", "Create a file named hello.txt that contains the word hello.")
    assert (project / "hello.txt").read_text().strip().lower() == "hello"


def test_it_runs_a_command(job, project):
    job("-n", "Use the execute tool to run: mkdir build")
    assert (project / "build").is_dir()


def test_its_answer_covers_the_job_after_the_reminder_to_check(job, project):
    answer = job("-n", "Create a file named greet.py that contains exactly: print('hi')")
    assert (project / "greet.py").read_text().strip() == "print('hi')" and "greet.py" in answer
