"""Secrets that we know of reach neither the model nor the thread."""

import json
import random
import re
from urllib.parse import quote

import pytest

from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.tools.masking import Masker
from support.confined import commit_all
from support.dcode import write
from support.live_session import Person
from support.machine import settings_for
from support.model_server import Call

KEY = "wJalrXUtnFEMI/K7MDENG+bPxRfiCY9z"


def stored(home):
    return b"".join(file.read_bytes() for file in home.rglob("steps.db*"))


def test_a_key_in_git_diff_or_in_a_dump_of_the_environment_is_masked(
    open_session, server, project, home, monkeypatch
):
    write(project / "apps/web/.env", "STRIPE_SECRET=old-one-12345\nPORT=3000\n")
    commit_all(project)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    server.script(Call("ls"), "Hello.", Call("execute", command="git diff; env | grep AWS"), "Done.")
    live = open_session()
    live.say("hello")
    write(project / "apps/web/.env", "STRIPE_SECRET=new-one-67890\nPORT=3000\n")
    live.say("go")
    (result,) = server.requests[-1].results[-1:]
    assert (
        "-STRIPE_SECRET=[masked secret STRIPE_SECRET]\n+STRIPE_SECRET=[masked secret STRIPE_SECRET]" in result
    )
    assert "PORT=3000" in result and "AWS_SECRET_ACCESS_KEY=[masked secret AWS_SECRET_ACCESS_KEY]" in result
    assert not any(secret.encode() in stored(home) for secret in (KEY, "one-12345", "one-67890"))


@pytest.mark.parametrize(("mode", "is_shown"), [(Mode.ASK, True), (Mode.AUTO, False)])
def test_only_an_approved_read_shows_the_value(open_session, server, project, mode, is_shown):
    write(project / ".env", f"SERVICE_TOKEN={KEY}\n")
    server.script(Call("read_file", file_path=".env"), "Done.")
    open_session(mode=mode, person=Person()).say("go")
    assert (KEY in server.requests[-1].results[0]) == is_shown


def test_a_mask_is_never_written_and_the_text_around_it_can_be_edited(open_session, server, project):
    write(project / ".env", f"SERVICE_TOKEN={KEY}\nPORT=1\n")
    masked = "SERVICE_TOKEN=[masked secret SERVICE_TOKEN]"
    calls = [
        Call("write_file", file_path=".env", content=f"{masked}\nPORT=2\n"),
        Call("execute", command=f"echo '{masked}' > .env"),
        Call("edit_file", file_path=".env", old_string="PORT=1", new_string="PORT=3"),
    ]
    server.script(Call("read_file", file_path=".env"), calls, "Done.")
    open_session().say("go")
    assert ["is not real text" in text for text in server.requests[-1].results] == [False, True, True, False]
    assert (project / ".env").read_text() == f"SERVICE_TOKEN={KEY}\nPORT=3\n"


def test_settings_and_plain_words_leave_ordinary_text_alone(project):
    lines = """POSTGRES_PASSWORD=postgres
        DATABASE_URL=postgres://app:hunter2@db/shop
        MAX_TOKENS=10000000
        TOKENIZER=bert-base-uncased
        AUTH_PROVIDER=keycloak-eu-1
        OPENAI_MODEL=gpt-4o-2024-08-06
        AUTH_URL=http://localhost:3000/auth
        AUTH_HOST=127.0.0.1
        AUTH_REDIRECT=/dashboard
        CORS_ALLOW_HEADERS=Content-Type
        TOKEN_FIELD=access_token
        AWS_SECRETS_REGION=us-east-1
        SSH_KEY_PATH=/nowhere/id_ed25519"""
    write(project / ".env", lines)
    masked = Masker(settings_for(project), project)(lines + "\nimage: postgres")
    expected = lines.replace("=postgres\n", "=[masked secret POSTGRES_PASSWORD]\n")
    assert masked == expected.replace("hunter2", "[masked secret DATABASE_URL]") + "\nimage: postgres"


def test_any_secret_is_masked_however_it_is_printed(project):
    rng = random.Random(2)
    for _ in range(200):
        secret = "k9" + "".join(rng.choices("abcXYZ019+/=$\"'\\ é&%", k=rng.randint(8, 30))) + "z"
        mask = Masker(settings_for(project, MY_SECRET=secret))
        for text in (
            secret,
            repr(secret)[1:-1],
            repr(secret.encode())[2:-1],
            json.dumps(secret)[1:-1],
            quote(secret),
        ):
            assert mask({"text": [f"<{text}>"]}) == {"text": ["<[masked secret MY_SECRET]>"]}


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("JDBC_URL=jdbc:postgresql://db/app?user=a&password=Zq8xv2Lp", "Zq8xv2Lp"),
        ("STORAGE=Protocol=https;AccountKey=Zq8xv2Lp+/==;Suffix=net", "Zq8xv2Lp+/=="),
        ("REDIS_URL=redis://:Ab3/x9Q@k2@cache", "Ab3/x9Q@k2"),
        ("DB_URL=mysql://app:p%40ss7Wq@db", "p@ss7Wq"),
        ("HASH_SECRET=abc12345${x}qqq999", "abc12345${x}qqq999"),
        ("# OLD_API_TOKEN=Zq8xv2Lp", "Zq8xv2Lp"),
        ("MYSQL_PASSWORD=hunterHunter", "hunterHunter"),
        (f"API_KEY={KEY}", KEY[:20]),
        (f"API_KEY={KEY}", KEY[9:]),
    ],
)
def test_a_secret_is_found_wherever_it_is_written_and_masked_even_if_cut(project, line, secret):
    write(project / ".devcontainer/.env", line)
    assert re.fullmatch(r"-p\[masked secret \w+\] x", Masker(settings_for(project), project)(f"-p{secret} x"))


def test_a_word_is_masked_only_where_it_is_set_and_that_line_can_be_replaced(open_session, server, project):
    write(project / ".env", "DB_PASSWORD=postgres\nCACHE_KEY=user_profile_page\n")
    write(project / "compose.yaml", "DB_PASSWORD: postgres\nname: user_profile_page\n")
    old = "DB_PASSWORD: [masked secret DB_PASSWORD]"
    edit = Call("edit_file", file_path="compose.yaml", old_string=old, new_string="DB_PASSWORD: ${PW}")
    server.script(Call("read_file", file_path="compose.yaml"), edit, "Done.", "No check is needed.")
    open_session().say("go")
    assert server.requests[1].results == [f"1|{old}\n2|name: user_profile_page"]
    assert (project / "compose.yaml").read_text().startswith("DB_PASSWORD: ${PW}\n")


def test_an_attached_file_is_masked(open_session, server, project):
    write(project / ".env", f"API_TOKEN={KEY}")
    server.script("Seen.")
    open_session().say(Prompt("see this", [f"token = '{KEY}'"]))
    assert "token = '[masked secret API_TOKEN]'" in server.requests[0].user_texts[0]
