import random
import subprocess

import pytest

from benthic.base.errors import UsageError
from benthic.knowledge.commands import expand, find_startable, startable
from benthic.knowledge.definitions import parse
from support.dcode import write
from support.knowledge import add_skill, knowledge_at, link


@pytest.fixture
def expanded(project):
    settings = knowledge_at(project).settings

    def expanded(body, arguments):
        write(project / ".claude/commands/try.md", body)
        return expand(find_startable("try", settings), arguments, settings)

    return expanded


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        ("Fix $ARGUMENTS.", 'a "b c"', 'Fix a "b c".'),
        ("$0|$1|$ARGUMENTS[1]|$2|$ARGUMENTS[7]", 'a "b c"', "a|b c|b c|$2|$ARGUMENTS[7]"),
        ("From $1 to $2", "a b", "From a to b"),
        ("$0 costs $1,000, $1.50 or \\$1 in $HOME", "it's b", "it's costs $1,000, $1.50 or $1 in $HOME"),
        ("$ARGUMENTS and $0", "$0 $ARGUMENTS", "$0 $ARGUMENTS and $0"),
        ("---\narguments: [issue, branch]\n---\n$issue on <$branch>", "12", "12 on <>"),
    ],
)
def test_arguments_are_filled_in_once(expanded, body, arguments, expected):
    assert f"<command>\n{expected}\n</command>" in expanded(body, arguments).context


def test_folders_are_filled_in(expanded, project):
    context = expanded("${CLAUDE_SKILL_DIR} in ${CLAUDE_PROJECT_DIR}", "").context
    assert f"{project}/.claude/commands in {project}\n" in context


def test_only_the_files_own_commands_are_offered_to_run(expanded):
    body = "Wow!`no` !`git log -$0`\n```!\none\ntwo\n```\n```\n!`an example`\n```\n!`after it`"
    assert expanded(body, "3").commands == ("git log -3", "one\ntwo")
    assert expanded("Say $ARGUMENTS", "!`touch x`").commands == ()


def test_no_argument_becomes_shell_syntax(expanded):
    chosen, ran = random.Random(5), 0
    for _ in range(150):
        argument = "".join(chosen.choices("aaabbb///--=;$'\"`\\(|*\n#~&<", k=3))
        quote = chosen.choice(["", "'", '"'])
        for command in expanded(f"!`printf %s {quote}$ARGUMENTS{quote}`", argument).commands:
            assert subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout == argument
            ran += 1
    assert 5 < ran < 100


def test_names_come_from_paths_and_descriptions_from_anywhere(home, project):
    write(home / ".claude/commands/Ship.md", "# Ship it\nSteps")
    write(project / ".claude/commands/git/sync.md", "---\ndescription: Syncs\nargument-hint: [a] [b]\n---\nx")
    write(project / ".claude/commands/README.md", "About these")
    write(project / ".claude/commands/notes.txt", "")
    for folder in ("web", "api"):
        write(project / f".deepagents/commands/{folder}/test.md", "Test it")
    link(project / ".claude/commands/far.md", write(project.parent / "far.md", "private text"))
    knowledge = knowledge_at(project)
    found = {name: each.description for name, each in startable(knowledge.settings).items() if each.active}
    assert found == {"ship": "Ship it", "git:sync": "Syncs", "api:test": "Test it", "web:test": "Test it"}
    assert find_startable("sync", knowledge.settings).argument_hint == "[a] [b]"
    with pytest.raises(UsageError, match="/api:test or /web:test"):
        find_startable("test", knowledge.settings)
    with pytest.raises(UsageError, match="dcode trust"):
        expand(find_startable("far", knowledge.settings), "", knowledge.settings)
    assert len(knowledge.untrusted()) == len(knowledge.notices()) == 1

    add_skill(project / ".agents/skills", "ship")
    assert not find_startable("ship", knowledge.settings).is_single_file
    assert "the command Ship" in knowledge.notices()[-1]


def test_a_list_reads_the_same_in_every_form():
    chosen = random.Random(2)
    for _ in range(200):
        items = chosen.sample(["Read", "Bash(git add *)", "mcp__a__b", "Agent(x, y)", "src/*.{a,b}"], 3)
        quoted = [f"{quote}{item}{quote}" for item in items for quote in [chosen.choice(["", '"', "'"])]]
        forms = [", ".join(items), " ".join(items), f"[{', '.join(quoted)}]  # why", f'"{",".join(items)}"']
        written = chosen.choice([*forms, "".join(f"\n  - {item}" for item in quoted)])
        assert list(parse(f"---\ntools: {written}\nname: x\n---").items("tools")) == items, written
