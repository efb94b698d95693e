import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from benthic.base.errors import BenthicError
from benthic.knowledge import ranking
from benthic.knowledge.knowledge import find_memory_file
from benthic.knowledge.memories import KEPT, Versions
from benthic.session.threads import Thread, ThreadStore
from benthic.settings.keys import key_in
from support.dcode import write
from support.knowledge import conversation_at, knowledge_at, link, prompt_at

RANDOM = "q7Lm2Xv9Rt4Bn8Kc1Wd6Yh3Zp5Fg0JsA2eUo"


@pytest.fixture
def memories(home):
    return home / ".deepagents/agent/memories"


def versions_of(file, project):
    return Versions(knowledge_at(project).settings.paths, file)


def test_the_index_gives_each_memory_a_line(project, memories):
    write(memories / "api.md", "# API\n\n- Fields are snake_case.\n" + "More. " * 500)
    write(memories / "team/oncall.md", "---\ndescription: Who to page\n---\nNot this.")
    write(memories / ".api.md.swp", "")
    os.mkfifo(memories / "pipe.md")
    api, pipe, oncall = knowledge_at(project).memories.index().splitlines()
    assert api.startswith("- api.md: API Fields are snake_case.") and len(api) < 140
    assert (pipe, oncall) == ("- pipe.md: (it is not a regular file)", "- team/oncall.md: Who to page")
    assert "snake_case" not in prompt_at(project, "another")


def test_with_a_thousand_memories_the_newest_are_listed_and_search_finds_the_rest(project, memories):
    for number in range(1000):
        os.utime(
            write(memories / f"note-{number}.md", "We use the database for things. " * 5), (9, 9 + number)
        )
    old = write(
        memories / "release.md", "Filler. " * 900 + "Deploying the database needs a VPN. " + "End. " * 900
    )
    os.utime(old, (1, 1))
    index = knowledge_at(project).memories.index()
    assert len(index) < 8100 and "note-999.md" in index and "release.md" not in index
    assert f"{1001 - index.count('- note')} older ones" in index
    found = conversation_at(project).run("search_memory", query="database deployments?").text
    assert found.startswith(f"Memory {old}") and "needs a VPN" in found and len(found) < 9000


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("ci", 1),
        ("createdAt OR created_at", 2),
        ("数据库在哪里", 3),
        ('"policies" (*', 4),
        ("CAFÉ", 5),
        ("?", None),
    ],
)
def test_ranking_takes_words_as_people_type_them(query, best):
    texts = [
        "We decide quickly",
        "CI runs nightly",
        "Has created_at",
        "我们的数据库是主库",
        "The policy",
        "Le café",
    ]
    assert next(iter(ranking.rank(texts, ranking.terms_of(query))), None) == best


def test_a_passage_always_holds_the_word_that_was_found():
    chance = random.Random(3)
    for _ in range(300):
        text = "a" * chance.randrange(900) + " needle " + "b" * chance.randrange(900)
        passage = ranking.passage(text, ["needle"], 100)
        assert "needle" in passage and len(passage) <= 102


def test_past_threads_are_ranked_with_their_answers_within_project_and_agent(project):
    settings = knowledge_at(project).settings
    store = ThreadStore(settings.paths)

    def said(*texts, **changes):
        thread = replace(Thread.new(settings, "m"), **changes)
        for text in texts:
            store.record(thread, text)
        return thread

    said("Why is the webhook retry flaky in CI?", "The clock was mocked twice.")
    said("Rename the webhook module", "Renamed.")
    said("webhook retry flaky", project="/elsewhere")
    said("webhook retry flaky", agent="other")
    current = said("what did we find about the flaky webhook retries?")
    best, second = store.recall(current, 'flaky "webhook" retries NEAR( nowhere')
    assert "mocked twice" in best and "Renamed." in second
    assert store.recall(current, "ci") == [best]
    assert store.recall(current, "") == []


def test_an_overwrite_needs_the_whole_current_text_to_have_been_read(project, memories):
    file = write(memories / "api.md", "one\ntwo\n")
    mine, theirs = conversation_at(project), conversation_at(project)
    for look in (lambda: None, lambda: mine.edit(file, "one", "ONE"), lambda: mine.read(file, limit=1)):
        look()
        with pytest.raises(BenthicError, match=r"Read it first|Read the whole"):
            mine.write(file, "mine\n")
    mine.read(file)
    theirs.edit(file, "two", "two\ntheirs")
    with pytest.raises(BenthicError, match="has changed"):
        mine.write(file, "mine\n")
    assert file.read_text() == "ONE\ntwo\ntheirs\n"
    mine.read(file)
    assert mine.write(file, "merged\n").display["memory"]
    assert mine.write(write(project / "AGENTS.md", ""), "first rule").display["memory"]
    assert "memory" not in mine.write(write(project / "notes.md", "unread"), "ordinary").display


def test_sessions_that_save_at_once_lose_nothing(project, memories):
    file = memories / "shared.md"

    def save(number):
        chat, known = conversation_at(project), ""
        while True:
            with suppress(BenthicError):
                return chat.write(file, f"{known}fact {number}\n")
            known = "".join(line.split("|")[1] + "\n" for line in chat.read(file).text.splitlines())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, range(8)))
    assert sorted(file.read_text().splitlines()) == [f"fact {number}" for number in range(8)]
    kept = versions_of(file, project).newest_first()
    assert [len(version.copy.read_text().splitlines()) for version in kept] == [7, 6, 5, 4, 3, 2, 1]


def test_earlier_versions_come_back_byte_for_byte_even_through_a_link(project):
    file = write(project / "CLAUDE.md", "\ufeffv0\r\n")
    link(project / "AGENTS.md", "CLAUDE.md")
    chat, versions = conversation_at(project), versions_of(file, project)
    chat.edit("AGENTS.md", "v0", "v1")
    with pytest.raises(BenthicError):
        chat.edit("AGENTS.md", "absent", "x")
    chat.edit("AGENTS.md", "v1", "v2")
    versions.restore(2)
    assert file.read_bytes() == "\ufeffv0\r\n".encode()
    versions.restore(1)
    assert "v2" in file.read_text()
    for _ in range(KEPT):
        versions.restore(1)
    assert len(versions.newest_first()) == KEPT


@pytest.mark.parametrize(
    "name", ["~/.deepagents/agent/memories/x.md", "AGENTS.md", ".deepagents/db.md", "s/SKILL.md"]
)
def test_the_users_keys_are_never_saved(project, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "plain-looking-1")
    write(project / ".env", "DATABASE_URL=postgres://app:hunter2-prod@db/app\n")
    chat = conversation_at(project)
    for key, named in (("plain-looking-1", "OPENAI_API_KEY"), ("hunter2-prod", "DATABASE_URL")):
        for method in ("preview", "run"):
            with pytest.raises(BenthicError, match=named) as refusal:
                chat.ask(method, "write_file", file_path=name, content=f"Use {key}.")
            assert key not in str(refusal.value)
    chat.write(name, "The key is in OPENAI_API_KEY.")
    with pytest.raises(BenthicError, match="Keys never go in memory"):
        chat.edit(name, "in OPENAI_API_KEY", "plain-looking-1")


@pytest.mark.parametrize(
    "start", ["sk-proj-", "sk-ant-api03-", "ghp_", "AIza", "xoxb-1", "tvly-dev-", "sk_live_"]
)
def test_well_known_key_shapes_are_spotted(project, start):
    settings = knowledge_at(project).settings
    assert key_in(f"use `{start}{RANDOM}`", settings)
    assert not key_in(f"use `{start}{RANDOM}`", settings, known=f"already here: {start}{RANDOM}")


def test_ordinary_notes_are_not_taken_for_keys(project, monkeypatch):
    variables = {
        "POSTGRES_PASSWORD": "postgres",
        "AUTH_URL": "https://login.example.com",
        "SSH_KEY_NAME": "deploy-2024",
        "GOOGLE_APPLICATION_CREDENTIALS": str(write(project / "account.json", "{}")),
        "MAX_TOKENS": "4096",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    note = " ".join(
        [*variables.values(), "sk-learn-pipeline-for-the-whole-team", "sk-" + "x" * 30, "a1" * 20]
    )
    assert key_in(note + " task-" + RANDOM, knowledge_at(project).settings) is None


def test_a_name_that_starts_with_a_tilde_need_not_be_a_home_folder(project, memories):
    file = write(memories / "~draft-notes.md", "x")
    assert find_memory_file(knowledge_at(project), "~draft-notes") == file
    with pytest.raises(BenthicError, match="no memory or file"):
        find_memory_file(knowledge_at(project), "~no-such-user/notes.md")
