"""Keeps keys out of a project. They are cut out of text, and become variables in addresses and headers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from urllib.parse import parse_qsl, urlsplit

from benthic.base.secrets import Redactor
from benthic.host.protocol import is_reserved
from benthic.mda.promoting.report import Report
from benthic.settings.keys import key_in, secrets_among
from benthic.settings.load import Settings
from benthic.settings.paths import JsonStore
from benthic.settings.variables import expand, referenced, written_values

REMOVED = "[removed: a key]"
_SHORTEST = 8
_RANDOM = r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}"
_TOKEN = re.compile(r"[\w+/=.~-]{12,}")
_EXAMPLE = re.compile(r"x{6}|example|your|abc123|123456|abcdef", re.IGNORECASE)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\Z)", re.DOTALL
)
_ASSIGNED = re.compile(
    r"""(?:(?:(?<!public_)key|token|secret|passw\w{1,3})["']?[ \t]*(?:[:=]|is)[ \t]*["'`]?"""
    rf"|(?:Bearer|Basic) |://[^/@\s:]*:)({_TOKEN.pattern})",
    re.IGNORECASE,
)
_STORED_TOKEN = re.compile(r'"\w*(?:token|secret)":\s*"([^"]+)"')
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +", re.IGNORECASE)
_HARMLESS_HEADER = re.compile(r"accept(-\w+)?|content-type|user-agent|[\w-]+-version", re.IGNORECASE)
# Many servers take their key as a part of the path, and a key can look like any word.
_USUAL_PATH = re.compile(r"(/(mcp|sse|api|http|stream|docs|server|public|readonly|v\d{1,2}|\0|))*")


@dataclass(frozen=True)
class EnvReference:
    name: str


Value = list[str | EnvReference]  # text that is put together when the agent starts


class Secrets:
    def __init__(self, settings: Settings, report: Report) -> None:
        self._settings = settings
        self._report = report
        self._known: set[tuple[str, str]] = set()
        self._redact = Redactor(())
        self.learn(chain(settings.variables.items(), *map(written_values, settings.env_files)))
        logins = JsonStore(settings.paths, "keys/mcp.json").read().values()
        self._add(token for each in logins for token in _STORED_TOKEN.findall(each["value"] or ""))

    def learn(self, variables: Iterable[tuple[str, str]]) -> list[str]:
        """Look out for the secrets among these from now on, and give their names."""
        found = list(secrets_among(variables, self._settings))
        self._add(each.value for each in found if not each.is_word)
        return [each.name for each in found]

    def learn_text(self, text: str) -> None:
        """Look out for whatever may be a key in a setting or a secret file."""
        tokens = chain(_TOKEN.findall(text), re.findall(r"[\w.~-]{12,}", text))
        self._add(token for token in tokens if re.search(_RANDOM, token))

    def scrubbed(self, text: str, place: str) -> str:
        def unless_plain(found: re.Match[str]) -> str:
            is_key = re.search(_RANDOM, found[1]) and not _EXAMPLE.search(found[1])
            return found[0].removesuffix(found[1]) + REMOVED if is_key else found[0]

        clean = _ASSIGNED.sub(unless_plain, self._redact(text))
        if key_in(clean, self._settings):
            clean = _PRIVATE_KEY.sub(REMOVED, clean)
            clean = "".join(
                re.sub(r"[\w-]{20,}(\.[\w-]{10,})*", REMOVED, line) if key_in(line, self._settings) else line
                for line in clean.splitlines(keepends=True)
            )
        if clean != text:
            self._report.review(place, f"held what looks like a key, and {REMOVED} is in its place")
        return clean

    def address(self, url: str, owner: str, purpose: str) -> Value:
        """As written only if no part of it can be a key."""
        value = _parts(url)
        shape = "".join(part if isinstance(part, str) else "\0" for part in value)
        parts = urlsplit(re.sub(r"[\[\]]|[^\0-\x7f]", "-", re.sub("^\0", "//v", shape)))  # never raises
        is_plain = (
            _USUAL_PATH.fullmatch(parts.path)
            and not (
                parts.fragment or "@" in parts.netloc or re.search(rf"{_RANDOM}|[\da-f-]{{32}}", parts.netloc)
            )
            and all(given == "\0" for _, given in parse_qsl(parts.query, keep_blank_values=True))
            and self._redact(shape) == shape
        )
        if is_plain:
            return self._noted(value, purpose)
        self.learn_text(url)
        self.learn([("URL", url)])
        return [self.variable(f"{owner}_URL", f"the whole address of {purpose}, which may hold a key")]

    def headers(self, headers: Mapping[str, str], owner: str, purpose: str) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for name, written in ((name.strip(), each.strip()) for name, each in headers.items()):
            scheme = match[0] if (match := _SCHEME.match(written)) else ""
            given, about = written.removeprefix(scheme), f"the {name} header of {purpose}"
            about += f", after {scheme.strip()}" if scheme else ""
            value = _parts(given)
            is_harmless = _HARMLESS_HEADER.fullmatch(name) and self._redact(given) == given
            if is_harmless or all(isinstance(part, EnvReference) for part in value):
                self.learn_text("" if is_harmless else given)  # a variable's default
                value = self._noted(value, about)
            else:
                self.learn([(f"{name.replace('-', '_')}{'_TOKEN' if scheme else ''}", given)])
                self.learn_text(given)
                ending = "TOKEN" if scheme else re.sub("(?i)^x-", "", name)
                value = [self.variable(f"{owner}_{ending}", about)]
            found[name] = [scheme, *value] if scheme else value
        return found

    def variable(self, wanted: str, purpose: str) -> EnvReference:
        """A new one, whose name no other has, and which a deployment can be given."""
        name = re.sub(r"[^A-Z\d]+", "_", wanted.upper()).strip("_")
        name = f"AGENT_{name}" if is_reserved(name) or name[0].isdigit() else name
        while name in self._report.variables:
            name += "_2"
        self._report.variables[name] = purpose
        return EnvReference(name)

    def _noted(self, value: Value, purpose: str) -> Value:
        def noted(variable: EnvReference) -> EnvReference:
            if is_reserved(variable.name):
                return self.variable(variable.name, f"what {variable.name} is for {purpose}")
            self._report.variables.setdefault(variable.name, f"for {purpose}")
            return variable

        return [part if isinstance(part, str) else noted(part) for part in value]

    def _add(self, values: Iterable[str]) -> None:
        if new := {("", value) for value in values} - self._known:
            self._known |= new
            self._redact = Redactor(self._known, REMOVED, _SHORTEST)


def _parts(text: str) -> Value:
    """Split text at its ${VARIABLES}. Their defaults are dropped, since one may be a key."""
    marked = expand(text.replace("\0", ""), {name: f"\0{name}\0" for name in referenced(text)})
    return [EnvReference(part) if at % 2 else part for at, part in enumerate(marked.split("\0")) if part]
