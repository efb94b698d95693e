"""Turns what Node reports into the declarations that a Python project makes, through the same checks."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from benthic.base.errors import BenthicError
from benthic.managed.declarations import Declarations
from benthic.managed.models import declared_model
from benthic.managed.node import parts
from benthic.managed.node.exchange import in_typescript_terms, snake
from benthic.managed.node.middleware import build_middleware
from benthic.managed.node.modules import DECLARATION, ENTRIES, first_missing, needed_packages, read_json
from benthic.managed.node.parts import CheckContext, CheckResponse, NodeModel
from benthic.managed.node.process import Node
from benthic.settings.load import Configuration
from managed_deepagents import _checks as check
from managed_deepagents import define_deep_agent, define_identity, define_sandbox, define_schedule, providers
from managed_deepagents.connectors import define_mcp_servers, langsmith

LOAD_SECONDS = 120

# The keys of these tables are names of the author's choosing, and so is all that is in the others.
_TABLES = ("interrupt_on", "mcp_servers", "regions", "prices")
_VERBATIM = ("headers", "metadata", "input", "args_schema", "labels")


def declaration_files(names: Iterable[str]) -> list[str]:
    listed = sorted(names)
    return [next(entry for entry in ENTRIES if entry in listed), *filter(DECLARATION.fullmatch, listed)]


def load_typescript(root: Path, settings: Configuration, variables: Mapping[str, str]) -> Declarations:
    if not (root / "package.json").is_file():
        raise BenthicError(f"{root} is not a build. Make one with `mda build`.")
    if lacking := first_missing(root, needed_packages(read_json(root / "package.json")), any_version=True):
        raise BenthicError(f"The project needs {lacking}. Run `npm install --omit=dev` in {root}.")
    found = (file for folder in ("", "sandbox/", "connectors/") for file in root.glob(f"{folder}*.ts*"))
    files = declaration_files(file.relative_to(root).as_posix() for file in found)
    node = Node(root, files, variables, quiet=False)
    try:
        return Reader(node, files[0], settings).declarations()
    except BaseException:
        node.close()
        raise


class Reader:
    def __init__(self, node: Node, entry: str, settings: Configuration | None = None) -> None:
        """`settings` are needed only by what will run."""
        self._node, self._entry, self._settings = node, entry, settings
        self._makers: dict[str, Callable[..., Any]] = {
            "tool": parts.NodeTool.of,
            "model": NodeModel.of,
            "middleware": partial(build_middleware, named_model=cache(self._named_model)),
            "response": CheckResponse,
            "context": CheckContext,
            "runnable": parts.runnable,
            "when": parts.when,
            "description": parts.description,
            "resolve": parts.resolve,
        }

    def declarations(self) -> Declarations:
        found: dict[str, Any] = {}
        connectors = {}
        for file, described in self._ask("describe").items():
            if (kind := described["kind"]) == "limits":
                continue
            with self._at(described["place"]):
                config = self._read(described["config"])
                if kind == "deep-agent":
                    found[kind] = define_deep_agent(**_with_checks(config))
                elif kind == "identity":
                    found[kind] = _identity(config)
                elif kind == "sandbox":
                    found[kind] = define_sandbox(config.pop("provider", None), **config)
                elif kind == "mcp_servers":
                    connectors[file] = _call(define_mcp_servers, config)
                else:
                    connectors[file] = langsmith.connector(*config["capabilities"])
        identity = found["identity"].config if "identity" in found else None
        for file, connector in connectors.items():
            if isinstance(connector, langsmith.LangSmithConnector):
                with self._at(file):
                    langsmith.validate_langsmith_connector(connector, identity)
        reword = partial(in_typescript_terms, entry=self._entry)
        return Declarations(
            found["deep-agent"], identity, found.get("sandbox"), connectors, reword, self._node.close
        )

    def limits(self, file: str, check_limits: Callable[[Any], object]) -> dict[str, Any]:
        described = self._ask("describe")[file]
        with self._at(described["place"]):
            config: dict[str, Any] = self._read(described["config"])
            check_limits(config)
        return config

    def schedule(self, file: str) -> dict[str, Any]:
        described = self._ask("schedule", file=file)
        with self._at(described["place"]):
            config: dict[str, Any] = _call(define_schedule, self._read(described["config"])).config
        return config

    def _named_model(self, name: str) -> BaseChatModel:
        assert self._settings
        return declared_model(name, None, self._settings)

    def _ask(self, operation: str, **args: Any) -> Any:
        # On a thread of its own, because a server may load its app inside a running event loop.
        with ThreadPoolExecutor(1) as pool:
            asking = asyncio.wait_for(self._node.call(operation, None, args), LOAD_SECONDS)
            try:
                return pool.submit(asyncio.run, asking).result()
            except TimeoutError:
                raise BenthicError(
                    f"The project did not load in {LOAD_SECONDS} s. Look for an await at the top of a file."
                ) from None
            except KeyboardInterrupt:
                self._node.close()
                raise

    @contextmanager
    def _at(self, place: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise BenthicError(f"{place}: {in_typescript_terms(str(error), self._entry)}") from error

    def _read(self, value: Any, key: str = "") -> Any:
        if key in _VERBATIM or not isinstance(value, list | dict):
            return value
        if isinstance(value, list):
            return [self._read(item) for item in value]
        if key in _TABLES:
            return {name: self._read(item) for name, item in value.items()}
        if (mark := value.get("$")) in self._makers:
            return self._makers[mark](self._node, value)
        if mark == "data":
            return value["value"]
        fields = {snake(name): self._read(item, snake(name)) for name, item in value.items()}
        return _built(fields) if mark == "builder" else fields


def _built(fields: dict[str, Any]) -> Any:
    family = {"providers": providers, "langsmith": langsmith}[fields["$family"]]
    made = _call(getattr(family, snake(fields["$name"])), fields["$options"])
    overrides = {key: value for key, value in fields.items() if not key.startswith("$")}
    return made | overrides if overrides else made


def _identity(config: dict[str, Any]) -> Any:
    if "$preset" in config:
        return define_identity.preset(config.pop("$preset"), config)
    return _call(define_identity, config, "define_identity")


def _with_checks(spec: Any) -> Any:
    """Each schema comes with the middleware that has zod check it."""
    if not isinstance(spec, dict):
        return spec
    middleware = list(spec.get("middleware", ()))
    if context := spec.get("context_schema"):
        spec |= {"context_schema": context.schema, "middleware": (middleware := [context, *middleware])}
    if response := spec.get("response_format"):
        spec |= {"response_format": response.format, "middleware": [*middleware, response]}
    return spec | ({"subagents": list(map(_with_checks, spec["subagents"]))} if "subagents" in spec else {})


def _call(function: Callable[..., Any], values: Any, name: str = "") -> Any:
    name, parameters = name or function.__name__, inspect.signature(function).parameters
    given = check.table(name, values, parameters)
    if missing := [
        key for key, each in parameters.items() if each.default is each.empty and key not in given
    ]:
        raise ValueError(f"{name} needs {missing[0]}.")
    return function(**given)
