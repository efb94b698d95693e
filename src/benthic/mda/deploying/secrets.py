"""Which variables go with a deployment, and whether it has those that it needs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from benthic.base.console import warn
from benthic.base.errors import BenthicError
from benthic.host import protocol
from benthic.mda.compiler.build import Build
from benthic.mda.deploying.target import Target, Variables
from benthic.settings.providers import ALIASES, HOSTED, PACKAGES, PROVIDERS, package_key_variable

# These can also sign in without a key, as with a cloud's own credentials.
_KEYLESS = re.compile(r"azure_.*|bedrock.*|google_.*vertex.*|huggingface|ibm|litellm|nvidia")
_SANDBOX_KEYS = {
    "langsmith": ("LANGSMITH_SANDBOX_API_KEY", "LANGSMITH_API_KEY"),
    "daytona": ("DAYTONA_API_KEY",),
    "runloop": ("RUNLOOP_API_KEY",),
}


@dataclass(frozen=True)
class Need:
    keys: Sequence[str]  # any one of them will do
    reason: str
    endpoints: Sequence[str] = ()  # a key that is meant for one of these must not go to the default instead
    is_vital: bool = True


def collect(variables: Variables, target: Target) -> dict[str, str]:
    if variables.expands_others():
        target.refuse_shell_value("whatever its ${...} names")
    secrets = {name: value for name, value in variables.in_file.items() if not protocol.is_reserved(name)}
    for name in secrets:
        if not protocol.VARIABLE.fullmatch(name):  # it isn't shown, since it may be half of a pasted key
            raise BenthicError(f"{variables.file} has a line that is not NAME=value. Correct it.")
    return secrets | ({"LANGSMITH_WORKSPACE_ID": target.tenant} if target.tenant else {})


def satisfy(
    build: Build,
    secrets: dict[str, str],
    variables: Variables,
    target: Target,
    workspace_secrets: Callable[[], set[str]],
) -> list[str]:
    """Adds to `secrets` what only the shell has. Returns where each needed key comes from."""
    sources = []
    for need in _needs(build, target):
        sendable = [key for key in need.keys if not protocol.is_reserved(key)]
        if name := next((key for key in sendable if key in variables.in_file), None):
            sources.append(f"{name} from .env")
        elif name := variables.find(*sendable):
            target.refuse_shell_value(name)
            taken = [each for each in (name, *need.endpoints) if variables.find(each)]
            taken = [each for each in taken if each not in variables.in_file]
            secrets |= {each: variables.in_shell[each] for each in taken}
            sources.append(f"{' and '.join(taken)} from the shell")
        elif name := next(iter(workspace_secrets().intersection(need.keys)), None):
            sources.append(f"{name} from the workspace's secrets")
        else:
            problem = (
                f"{need.keys[0]} is missing, and {need.reason}. Add it to {variables.file}, "
                "export it in your shell, or make it a workspace secret."
            )
            if need.is_vital:
                raise BenthicError(problem)
            warn(f"warning: {problem}")
    return list(dict.fromkeys(sources))


def left_in_shell(secrets: Mapping[str, str], variables: Variables) -> list[str]:
    """The model keys that an app has under `mda dev` and would lack. Only its code knows which it uses."""
    keys = (key for provider in HOSTED for key in provider.key_variables)
    return [key for key in keys if key in variables.in_shell and key not in secrets]


def _needs(build: Build, target: Target) -> Iterator[Need]:
    for model in build.models:
        if need := model_need(model):
            yield need
    if build.graphs:  # an app's files mean nothing by their names
        return
    if _trusts_a_backend(build):
        yield Need(["MDA_INGRESS_SECRET"], "the project's identity needs it: any long random text")
    if target.is_cloud and "langsmith_api_key(" in _code(build, "identity.py"):
        yield Need(["MDA_API_KEYS"], "on LangSmith it lists the keys that identity.py accepts")
    sandbox = _code(build, "sandbox/__init__.py", "sandbox/index.ts").lower()
    for vendor, keys in _SANDBOX_KEYS.items():
        is_given = re.search("api_?key", sandbox) or (vendor == "langsmith" and target.is_cloud)
        if vendor in sandbox and not is_given:
            yield Need(keys, "without it the sandbox's commands and files will fail", is_vital=False)


def model_need(model: str) -> Need | None:
    prefix = model.partition(":")[0].lower().replace("-", "_")
    name, reason = ALIASES.get(prefix, prefix), f"{model} needs that model provider API key"
    if name in PACKAGES:
        return None if _KEYLESS.fullmatch(name) else Need([package_key_variable(name)], reason)
    is_bare = name not in PROVIDERS
    for provider in HOSTED:
        if provider.name == name or (is_bare and provider.makes(model)):
            return Need(provider.key_variables, reason, provider.url_variables)
    return None


def _trusts_a_backend(build: Build) -> bool:
    """Only where the file plainly says so. Otherwise the revision itself refuses to start without one."""
    text = _code(build, "identity.py", "identity.ts")
    plain = re.search(
        r"""["']trusted_backend["']|auth\s*=\s*["']backend|preset\(\s*["'][\w-]+["']\s*\)""", text
    )
    return bool(plain) and "validated_token" not in text


def _code(build: Build, *names: str) -> str:
    text = "".join(build.copies[name].read_text(errors="replace") for name in names if name in build.copies)
    return re.sub(r"(?m)^\s*(#|//).*", "", text)
