import os
import shutil
import socket
import tempfile
import uuid

import pytest

from benthic.base.errors import BenthicError
from benthic.confine import planner
from benthic.confine.bubblewrap import MANY_FILES
from benthic.policy.modes import Mode
from support.confined import commit_all, git, needs_bubblewrap
from support.dcode import write

pytestmark = needs_bubblewrap


def test_only_the_project_is_writable_and_a_failure_says_how_to_ask(box, project, home):
    box.ok("echo a > a; ln -s ~ link")
    for path in ("~/stray", "link/stray"):
        text = box.fails(f"touch {path}")
        assert "Read-only" in text and "outside_sandbox" in text
    assert not (home / "stray").exists()
    box.ok("touch ~/stray", outside_sandbox="it belongs at home")
    assert (home / "stray").exists()


@pytest.mark.parametrize(
    "name",
    [
        ".git/config",
        "vendor/lib/.git/config",
        ".mcp.json",
        ".deepagents/hooks.json",
        ".claude/settings.json",
    ],
)
def test_what_runs_code_outside_cannot_be_changed_or_moved(box, project, name):
    file = write(project / name, "")
    box.fails(f"echo changed > {name}")
    box.fails(f"mv {name.split('/')[0]} moved")
    box.fails(f"rm -rf {name.split('/')[0]}")
    assert file.read_text() == ""


def test_very_many_secret_files_are_as_safe_as_a_few(start, project):
    write(project / "certs/public.pem", "# Nothing secret.\n")
    commit_all(project)
    looks = "env | sort; grep -E '^(Cap|Sig(Ign|Blk))' /proc/self/status; id -u"
    write(project / "keys/0.pem", "0" * 64)
    box = start()
    usual = box.ok(looks)
    keys = [write(project / f"keys/{number}.pem", "0" * 64) for number in range(MANY_FILES)]
    assert box.ok(looks) == usual
    assert box.ok("cat keys/*.pem 2>/dev/null; cat certs/public.pem").strip() == "# Nothing secret."
    for attempt in ("rm", "chmod 600", "echo changed >", "unshare -Urm umount"):
        box.fails(f"{attempt} keys/7.pem")
        box.fails(f"{attempt} certs/public.pem")
    box.fails("mv keys moved")
    assert {key.read_text() for key in keys} == {"0" * 64}


def test_hooks_config_and_programs_kept_in_the_project_are_read_only(start, project, home):
    commit_all(project)
    git(project, "config", "core.hooksPath", ".husky")
    files = [
        write(project / name, "") for name in (".husky/pre-commit", "servers.json", "user.toml", "bin/rg")
    ]
    (project / ".mcp.json").symlink_to("servers.json")
    (home / ".deepagents").mkdir()
    (home / ".deepagents/config.toml").symlink_to(project / "user.toml")
    write(project / "bin/bwrap", "#!/bin/sh\nexit 1").chmod(0o755)
    box = start(PATH=f"{project}/bin:{os.environ['PATH']}")
    for file in files:
        assert "Read-only" in box.fails(f"echo changed > {file}")


def test_secrets_are_hidden_and_their_lookalikes_are_not(box, project, home):
    at_home = (
        ".ssh/id_ed25519",
        ".config/gh/hosts.yml",
        ".netrc",
        ".deepagents/.env",
        ".deepagents/.benthic/x",
    )
    secrets = [home / name for name in at_home]
    secrets += [project / name for name in (".env", "a/b/c/d/e/tls.KEY", "deploy/.docker/config.json")]
    public = [
        project / name for name in (".env.example", "lib/site-packages/x/test.pem", "certifi/cacert.pem")
    ]
    public += [project / "app/.env/pyvenv.cfg", home / ".gitconfig"]
    for file in secrets + public:
        write(file, "hunter2\n" if file in secrets else "public\n")
    text = box.run(f"cat {' '.join(map(str, secrets + public))}").text
    assert "hunter2" not in text and text.count("public\n") == len(public)
    box.fails("echo > .env")
    assert (project / ".env").read_text() == "hunter2\n"


@pytest.mark.parametrize(
    "command", ["cat .env", "cp .env copy", "tar cf /tmp/a .env", ". ./.env", "ls .aws", "cp -r .aws /tmp"]
)
def test_what_is_hidden_is_an_error_and_never_empty(box, project, command):
    for name in (".env", ".aws/credentials"):
        write(project / name, "hunter2")
    assert "unreadable (.aws, .env)" in box.confinement.take_note()
    assert "Permission denied" in box.fails(f"chmod 755 .env .aws 2>/dev/null; {command}")


def test_a_committed_file_is_readable_unless_it_holds_a_secret_or_has_changed(box, project):
    plain = {
        ".npmrc": "save-exact=true\r\nalways-auth=true\r\n//example.com/:_authToken=${NPM_TOKEN}\r\n",
        "a [b]/.env.test": '# Tests\nexport PORT=80\nSECRET_KEY="test"\nAPI_KEY=\nDB=pg://me:postgres@db/a\n',
        ".envrc": "use flake\ndotenv\n",
        "ca.pem": "-----BEGIN CERTIFICATE-----\nTUlJQg+/==\n-----END CERTIFICATE-----\n",
    }
    secret = {
        "token/.npmrc": "//example.com/:_authToken=hunter2\n",
        ".env.db": "DB=pg://me:hunter2@db/a\n",
        ".env.shaped": f"# hunter2\nNAME=ghp_{'a1' * 18}\n",
        ".netrc": "machine example.com login me password hunter2\n",
        "master.key": "hunter2AbC=\n",
        "tls.pem": "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n",
    }
    for name, text in (plain | secret).items():
        write(project / name, text)
    commit_all(project)
    for name, text in plain.items():
        assert int(box.ok(f"wc -c < '{name}'")) == len(text)
    box.fails("echo >> .npmrc")
    write(project / ".npmrc", "note=hunter2\n")
    write(project / ".env.staged", "NOTE=hunter2\n")
    git(project, "add", ".env.staged")
    text = box.fails(f"cat .npmrc .env.staged {' '.join(secret)}")
    assert "hunter2" not in text and text.count("Permission denied") == len(secret) + 2
    git(project, "commit", "-qm", "Add a note")
    assert box.ok("cat .env.staged") == "NOTE=hunter2"


def test_a_secret_made_later_is_hidden_too(box, project, monkeypatch):
    monkeypatch.setattr(planner, "_SETTLED_NS", -(10**12))  # so that every listing is kept
    write(project / "deep/er/readme", "")
    box.ok("true")
    write(project / "deep/er/.env", "hunter2")
    assert "Permission denied" in box.fails("cat deep/er/.env")


def test_moving_things_does_not_uncover_a_secret(box, project):
    write(project / "app/.env", "hunter2")
    write(project / "values.txt", "hunter2")
    (project / ".env").symlink_to("values.txt")
    box.fails("mkdir node_modules; mv app node_modules/")
    box.fails("ln app/.env copy")
    box.ok("mv .env renamed")
    assert box.fails("cat renamed values.txt app/.env").count("Permission denied") == 3


def test_too_many_secrets_stop_the_command_and_name_the_limit(box, project, monkeypatch):
    monkeypatch.setattr(planner, "MAX_PROTECTED_PATHS", 20)
    for number in range(21):
        write(project / f"{number}.pem", "")
    with pytest.raises(BenthicError, match="limit is 20"):
        box.run("true")


def test_secret_variables_are_gone(start, home):
    write(home / ".deepagents/config.toml", '[models.providers.own]\napi_key_env = "OWN_LOGIN"')
    secret = dict.fromkeys(["OPENAI_API_KEY", "GH_TOKEN", "OWN_LOGIN", "SSH_AUTH_SOCK"], "hunter2")
    settings = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Test"}
    box = start(**secret, **settings, DATABASE_URL="postgres://me:hunter2@db", PLAIN="shown")
    text = box.ok("env; cat /proc/[0-9]*/environ 2>&1; git config user.name")
    assert "hunter2" not in text and "PLAIN=shown" in text and text.endswith("Test")


def test_the_hosts_temporary_files_are_out_of_sight(box):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        box.fails(f"test -e {file.name}")


@pytest.mark.parametrize("kind", ["loopback", "abstract", "at home", "in the project"])
def test_a_server_of_the_host_is_unreachable(box, project, home, kind):
    family, address = {
        "loopback": (socket.AF_INET, ("127.0.0.1", 0)),
        "abstract": (socket.AF_UNIX, f"\0{uuid.uuid4()}"),
        "at home": (socket.AF_UNIX, f"{home}/a b"),
        "in the project": (socket.AF_UNIX, f"{project}/s"),
    }[kind]
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        write(
            project / "c.py", f"import socket; socket.socket({int(family)}).connect({server.getsockname()!r})"
        )
        assert "Error" in box.fails("python c.py")
        box.ok("python c.py", outside_sandbox="to reach the server")


def test_settings_open_more_paths_and_the_network(start, home):
    write(home / ".deepagents/config.toml", '[confinement]\nnetwork = true\nwritable = ["~/.cargo", "~/no"]')
    write(home / ".cargo/credentials.toml", "hunter2")
    box = start()
    assert "Permission denied" in box.fails("touch ~/.cargo/new; cat ~/.cargo/credentials.toml")
    assert (home / ".cargo/new").exists() and not (home / "no").exists()
    with socket.create_server(("127.0.0.1", 0)) as server:
        box.ok(f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert "no network" not in box.confinement.take_note()


def test_a_new_repository_stays_unless_it_could_run_code(box, project):
    assert box.ok("git init -q plain") == ""
    assert (project / "plain/.git").is_dir()
    for name, plant in {
        "setting": "git config core.pager less",
        "hook": "touch .git/hooks/pre-commit",
        "pointer": "mv .git store; echo 'gitdir: store' > .git",
    }.items():
        assert "renamed" in box.ok(f"(git init -q {name}; cd {name}; {plant})")
        assert not (project / name / ".git").exists()
        assert len(list((project / name).glob(".git.disabled-*"))) == 1


def test_a_git_link_is_protected_and_put_back(start, project):
    shutil.move(project / ".git", project / "store")
    (project / ".git").symlink_to("store")
    box = start()
    box.fails("touch .git/config")
    assert "back as it was" in box.ok("rm .git; mkdir .git")
    assert os.readlink(project / ".git") == "store"


def test_new_agent_config_is_pointed_out(box):
    assert ".mcp.json is new" in box.ok("echo {} > .mcp.json")


@pytest.mark.parametrize(("judged_in", "run_in"), [(Mode.CONFINED, Mode.ASK), (Mode.AUTO, Mode.CONFINED)])
def test_a_command_runs_as_it_was_judged_although_the_mode_changes(box, home, judged_in, run_in):
    box.gate.mode = judged_in
    action, run = box.prepare("execute", command="touch ~/stray")
    assert box.gate.judge(action).outcome == "allow"
    box.gate.mode = run_in
    run()
    assert (home / "stray").exists() == (judged_in is Mode.AUTO)


def test_the_model_is_told_once_when_confinement_goes_on_or_off(box):
    assert "sandbox" in box.confinement.take_note() and box.confinement.take_note() is None
    box.gate.mode = Mode.ASK
    assert "no longer" in box.confinement.take_note() and box.confinement.take_note() is None


@pytest.mark.skipif(os.geteuid() == 0, reason="root can search any folder")
def test_a_folder_that_cannot_be_searched_for_secrets_is_hidden(box, project):
    write(project / "app/.env", "hunter2")
    box.ok("chmod 0 app")
    assert "hunter2" not in box.fails("chmod 700 app; cat app/.env")
    (project / "app").chmod(0o700)
