import random
import re
from dataclasses import replace

from benthic.confine.bubblewrap import bubblewrap_argv
from benthic.confine.policy import Policy
from benthic.confine.seatbelt import seatbelt_argv

POLICY = Policy(
    cwd="/p/app",
    project="/p",
    writable=("/p", "/own"),
    replaced={"/tmp": "/own", "/run": None},
    read_only=("/p/.git",),
    hidden_folders=("/home/.ssh",),
    hidden_files={"/p/app/.env": "/empty"},
)
TOKEN = re.compile(r'\s*(#?"(?:[^"\\]|\\.)*"|[()]|[^\s()"]+)', re.DOTALL)


def rules(policy):
    """The Seatbelt profile as nested lists, with strings unquoted."""
    program, flag, profile, end = seatbelt_argv(policy)
    assert (program, flag, end) == ("/usr/bin/sandbox-exec", "-p", "--")
    assert TOKEN.sub("", profile) == ""
    stack = [[]]
    for token in TOKEN.findall(profile):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] == '"' else token)
    (top,) = stack
    return top


def test_seatbelt_denies_by_default_and_puts_each_exception_after_its_rule():
    found = rules(POLICY)
    assert found[:2] == [["version", "1"], ["deny", "default"]]
    hidden = [["subpath", "/home/.ssh"], ["subpath", "/p/app/.env"]]
    assert found[-6:] == [
        ["deny", "file-read-data", ["subpath", "/tmp"], ["subpath", "/run"]],
        ["allow", "file-read-data", ["subpath", "/p"], ["subpath", "/own"]],
        ["allow", "file-write*", ["subpath", "/p"], ["subpath", "/own"]],
        ["deny", "file-write*", ["subpath", "/p/.git"], *hidden],
        ["deny", "file-write-unlink", ["literal", "/p"], ["literal", "/own"], ["literal", "/p/app"]],
        ["deny", "file-read-data", "file-link", *hidden],
    ]


def test_seatbelt_reaches_past_loopback_only_with_the_setting():
    assert "*:*" not in str(rules(POLICY)) and "localhost:*" in str(rules(POLICY))
    assert "*:*" in str(rules(replace(POLICY, network=True)))
    assert "SecurityServer" not in str(rules(POLICY))
    assert "SecurityServer" in str(rules(replace(POLICY, network=True)))


def test_seatbelt_lets_mktemp_write_and_nothing_else_beside_it():
    (pattern,) = [
        rule[2][1][2:-1]
        for rule in rules(POLICY)
        if rule[:2] == ["allow", "file-write*"] and rule[2][0] == "regex"
    ]

    def writable(name):
        return bool(re.search(pattern, f"/private/var/folders/ab/cd_ef0000gn/{name}"))

    assert all(
        map(writable, ["T/tmp.3weETi2UK3", "T/tmp.3weETi2U/a/b", "T/a-XXXXXX.p9ZBhkfRTz", "T/a.XXX.p9ZBhkfR"])
    )
    assert not any(
        map(writable, ["T", "T/xcrun_db", "T/com.apple.mediaremot", "C/tmp.3weETi2UK3", "C/clang"])
    )


def test_seatbelt_leaves_out_a_rule_that_has_no_paths():
    for rule in rules(Policy("/p", "/p", ())):
        if "file-write" in str(rule) or "network" in str(rule):
            assert isinstance(rule[-1], list)


def test_any_path_stays_one_string_in_both_sandboxes():
    chance = random.Random(5)
    pieces = ['"', "\\", ")", "(", "\n", " ", ";", "#", "é", "n", "--bind", '")(allow default)']
    for _ in range(300):
        path = "/" + "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        policy = replace(POLICY, hidden_folders=(path,))
        assert len(rules(policy)) == len(rules(POLICY)) and rules(policy)[-1][3] == ["subpath", path]
        assert bubblewrap_argv(policy, "bwrap")[-7:-3] == ["--tmpfs", path, "--remount-ro", path]


def test_bubblewrap_mounts_from_the_widest_to_the_narrowest():
    assert " ".join(bubblewrap_argv(replace(POLICY, readable=("/tmp/a/b",)), "bwrap")) == (
        "bwrap --unshare-user --unshare-pid --unshare-ipc --cap-drop ALL --ro-bind / / --tmpfs /p/app "
        "--dev /dev --proc /proc --bind /own /own --bind /p /p --tmpfs /run --bind /own /tmp --tmpfs /tmp/a "
        "--ro-bind /tmp/a/b /tmp/a/b --ro-bind /p/.git /p/.git --ro-bind /empty /p/app/.env "
        "--tmpfs /home/.ssh --remount-ro /home/.ssh --chdir /p/app --"
    )


def test_both_backends_open_gits_folder_and_then_guard_what_is_in_it():
    policy = replace(POLICY, git_folders=("/p/.git",), read_only=("/p/.git", "/p/.git/config"))
    found = rules(policy)
    opened = found.index(["allow", "file-write*", ["subpath", "/p/.git"]])
    assert found[opened - 1][:3] == ["deny", "file-write*", ["subpath", "/p/.git"]]
    assert found[opened + 1] == ["deny", "file-write*", ["subpath", "/p/.git/config"]]
    assert ["literal", "/p/.git"] in found[opened + 2]
    argv = " ".join(bubblewrap_argv(policy, "bwrap"))
    assert "--bind /p/.git /p/.git --ro-bind /p/.git/config /p/.git/config" in argv
