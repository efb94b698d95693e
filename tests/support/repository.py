"""Real git repositories for tests."""

import subprocess

from support.dcode import write


def git(folder, *args):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, **files):
    """Commit everything, making the repository if need be. In a name, `_` stands for a dot."""
    if not (folder / ".git").is_file() and not (folder / ".git" / "HEAD").exists():
        git(folder, "init", "-q", "-b", "main")
    for name, text in files.items():
        write(folder / name.replace("_", "."), text)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Save")
    return git(folder, "rev-parse", "HEAD")
