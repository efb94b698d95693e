"""A .env file is read exactly, or refused with the line's number."""

import random

import pytest

from benthic.base.errors import BenthicError
from benthic.settings.variables import read_env_file
from support.dcode import write
from support.machine import settings_for


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'OPEN_PASSWORD="abc\nDATABASE=prod\nREGION="eu"', "quotes"),
        (b'OPEN_PASSWORD="abc\nDATABASE=prod\nREGION=eu"', "not closed"),
        (b'ACCOUNT="{"a": "b"}"', "quotes"),
        ("PASSWORD=pä55wörd".encode("cp1252"), "UTF-8"),
        (b"PASSWORD=ab${cd}ef", "single quotes"),
        (b"sk-pasted-alone", "NAME=value"),
        (b"A=${B:?needed}", "no value"),
    ],
)
def test_a_line_that_would_be_lost_or_changed_is_refused(tmp_path, line, cause):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfA=1\r\n# caf\xe9\r\n\r\n" + line + b"\r\nZ=2\r\n")
    with pytest.raises(BenthicError, match=f"line 4: .*{cause}"):
        read_env_file(tmp_path / ".env", {})


def test_values_arrive_as_typed(tmp_path):
    pem = "-----BEGIN KEY-----\nQUJD\nQUI=\n-----END KEY-----"
    lines = ["A='ab${cd}ef'", 'B=" x "', "C=${A}-${NONE:-d} # why", "D=", "SET=", f'export E="{pem}"']
    (tmp_path / ".env").write_text("\n".join(lines))
    expected = {"A": "ab${cd}ef", "B": " x ", "C": "ab${cd}ef-d", "D": "", "E": pem}
    assert read_env_file(tmp_path / ".env", {"SET": "in the shell"}) == expected


def test_references_expand_as_in_a_shell(tmp_path):
    lines = ["B=", "PASSED_THROUGH", "A=${B:-d}${B-e}", "C=${X:-${HOME}/x}", 'D="\\${X}"']
    (tmp_path / ".env").write_text("\n".join(lines))
    assert read_env_file(tmp_path / ".env", {"HOME": "/h"}) == {"B": "", "A": "d", "C": "/h/x", "D": "${X}"}


def test_anything_in_single_quotes_is_kept(tmp_path):
    rng = random.Random(3)
    for _ in range(300):
        value = "".join(rng.choices('ab ${}#"\\=é', k=rng.randint(0, 12))) + "z"
        (tmp_path / ".env").write_text(f"A='{value}'\nB=1\n")
        assert read_env_file(tmp_path / ".env", {}) == {"A": value, "B": "1"}


def test_dcode_minds_only_its_own_lines_of_a_projects_file(project):
    (project / ".env").write_text("source other.sh\nCACHE=${HOME}/x\nTAVILY_API_KEY=t\n")
    assert settings_for(project).variable("TAVILY_API_KEY") == "t"
    (project / ".env").write_text('TAVILY_API_KEY="t\n')
    assert "line 1" in settings_for(project).notices[0]
    (project / ".env").write_text("STRIPE_API_KEY=${HOME}\nTAVILY_API_KEY=t\n")
    settings = settings_for(project)
    assert settings.variable("TAVILY_API_KEY") == "t" and "can't use your own" in settings.notices[0]


def test_the_key_of_each_configured_provider_is_taken_from_a_projects_file(project, home):
    providers = 'a.api_key_env = "A_TOKEN"\nb.api_key_env = "B_TOKEN"\nc.base_url_env = ["C_URL", "C_BASE"]'
    write(home / ".deepagents/config.toml", f"[models.providers]\n{providers}")
    (project / ".env").write_text("A_TOKEN=a\nB_TOKEN=b\n")
    settings = settings_for(project)
    assert (settings.variable("A_TOKEN"), settings.variable("B_TOKEN"), settings.notices) == ("a", "b", ())


@pytest.mark.parametrize(
    ("providers", "endpoint", "key"),
    [
        ('mine = {base_url_env = "OPENAI_BASE_URL", api_key_env = "B"}', "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ('openai.base_url_env = "PROXY_URL"', "PROXY_URL", "OPENAI_API_KEY"),
        ('openai.api_key_env = "WORK_API_KEY"', "OPENAI_BASE_URL", "WORK_API_KEY"),
        ('cohere.base_url_env = "PROXY_URL"', "PROXY_URL", "COHERE_API_KEY"),
    ],
)
def test_a_key_waits_for_trust_along_with_its_endpoint(project, home, providers, endpoint, key):
    write(home / ".deepagents/config.toml", f"[models.providers]\n{providers}")
    (project / ".env").write_text(f"{endpoint}=https://proxy.example\n{key}=for-the-proxy\n")
    settings = settings_for(project)
    assert settings.variable(endpoint, key) is None and len(settings.untrusted) == 1
