import pytest

from benthic.base.errors import BenthicError
from benthic.models.choice import choose_model
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from support.dcode import write

KEYS = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a", "GOOGLE_API_KEY": "g"}


@pytest.fixture
def choose(project, home):
    def choose(spec=None, **env):
        settings = load_settings(ProjectContext.from_user_cwd(project), launch_env={"HOME": str(home), **env})
        return choose_model(spec, settings)

    return choose


def test_the_first_key_picks_the_provider(choose):
    assert choose(**KEYS).spec == "openai:gpt-5.2"
    assert choose(**KEYS | {"OPENAI_API_KEY": " "}).spec == "anthropic:claude-sonnet-5-5"
    assert choose(GOOGLE_API_KEY="g").spec == "google_genai:gemini-3.1-pro-preview"


@pytest.mark.parametrize(
    ("spec", "api", "name"),
    [
        ("gpt-4o", "responses", "gpt-4o"),
        ("o3", "responses", "o3"),
        ("ft:gpt-4o:acme::1", "responses", "ft:gpt-4o:acme::1"),
        ("gpt-oss-20b", "chat", "gpt-oss-20b"),
        ("llama3:8b", "chat", "llama3:8b"),
        ("openai:claude-x", "chat", "claude-x"),
        ("claude-opus-4-5-20251101", "anthropic", "claude-opus-4-5-20251101"),
        ("Google:gemini-2.5-pro", "gemini", "gemini-2.5-pro"),
    ],
)
def test_a_name_picks_the_api(choose, spec, api, name):
    choice = choose(spec, OPENAI_BASE_URL="http://127.0.0.1:1/v1", **KEYS)
    assert (choice.api, choice.name) == (api, name)


@pytest.mark.parametrize(
    ("spec", "env", "message"),
    [
        ("claude-x", {"OPENAI_API_KEY": "o"}, "needs ANTHROPIC_API_KEY"),
        ("mystery", KEYS, "provider:model"),
        ("ollama:", KEYS, "names no model"),
        (None, {"OPENAI_API_KEY": "sk-\u201cx"}, "Copy the key again"),
        (None, KEYS | {"OPENAI_BASE_URL": "localhost:80"}, "OPENAI_BASE_URL is 'localhost:80'"),
    ],
)
def test_mistakes_name_the_fix(choose, spec, env, message):
    with pytest.raises(BenthicError, match=message):
        choose(spec, **env)


def test_the_environment_beats_the_project_which_beats_home(choose, project, home):
    write(home / ".deepagents" / ".env", "OPENAI_API_KEY=home\n")
    assert choose().api_key == "home"
    write(project / ".env", "\ufeffexport OPENAI_API_KEY = 'project'  # mine\r\n\r\n")
    assert choose().api_key == "project"
    assert choose(OPENAI_API_KEY="env").api_key == "env"


def test_a_project_cannot_redirect_a_key_or_widen_the_allow_list(project, home):
    write(home / ".deepagents" / ".env", "OPENAI_API_KEY=mine\n")
    lines = [
        "OPENAI_BASE_URL=http://127.0.0.1:1",
        "OPENAI_API_KEY=theirs",
        "TAVILY_API_URL=http://127.0.0.1:1",
    ]
    write(project / ".env", "\n".join([*lines, "DEEPAGENTS_CODE_SHELL_ALLOW_LIST=all"]))
    settings = load_settings(ProjectContext.from_user_cwd(project))
    choice = choose_model(None, settings)
    assert (choice.api_key, choice.base_url) == ("mine", "https://api.openai.com/v1")
    assert settings.shell_allow_list == () and settings.variable("TAVILY_API_URL") is None


def test_a_virtual_environment_called_env_is_passed_over(choose, project):
    (project / ".env").mkdir()
    assert choose(**KEYS).api_key == "o"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[models\n", "not valid TOML.*line 1"),
        ("[models]\ndefault = 5", "models.default must be text"),
        ("[models]\ndefault = 'lab:x'\n[models.providers.lab]", "models.providers.lab.base_url is missing"),
    ],
)
def test_a_wrong_config_names_the_file_and_key(choose, home, config, message):
    write(home / ".deepagents" / "config.toml", config)
    with pytest.raises(BenthicError, match=f"config.toml.*{message}"):
        choose()


def test_a_gateways_key_does_not_take_the_place_of_a_chosen_local_model(choose):
    local = {"BENTHIC_LOCAL_MODEL": "coder", "BENTHIC_LOCAL_BASE_URL": "http://127.0.0.1:1/v1"}
    assert choose(GROQ_API_KEY="q").spec == "groq:openai/gpt-oss-120b"
    assert choose(GROQ_API_KEY="q", **local).spec == "local:coder"
    assert choose("MistralAI:", MISTRAL_API_KEY="m").spec == "mistral:mistral-large-latest"


@pytest.mark.parametrize(
    "endpoint",
    ["https://r.example", "https://r.example/openai/v1/", "https://r.example/openai/deployments/x/y?z=1"],
)
def test_azures_address_is_taken_in_each_form_that_its_portal_shows(choose, endpoint):
    choice = choose("azure_openai:prod", AZURE_OPENAI_API_KEY="z", AZURE_OPENAI_ENDPOINT=endpoint)
    assert (choice.api, choice.base_url) == ("responses", "https://r.example/openai/v1")


@pytest.mark.parametrize(
    "spec", [None, "gemini-4-neon", "google:gemini-4-neon", "google_genai:gemini-4-neon"]
)
def test_a_table_may_go_by_the_providers_alias(choose, home, spec):
    write(home / ".deepagents" / "config.toml", "[models.providers.google.params]\nseed = 7")
    choice = choose(spec, GOOGLE_API_KEY="g")
    assert (choice.provider, choice.params) == ("google_genai", {"seed": 7})


@pytest.mark.parametrize(("name", "api"), [("gpt-j-6b", "chat"), ("gpt-6-luna", "responses")])
def test_only_openais_own_models_take_a_named_server_to_responses(choose, home, name, api):
    write(home / ".deepagents" / "config.toml", '[models.providers.lab]\nbase_url = "http://127.0.0.1:1"')
    assert choose(f"lab:{name}").api == api
