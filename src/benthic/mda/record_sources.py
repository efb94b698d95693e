"""Where `mda runs` and `mda usage` read from: a host, or a server's own tables. Each loads only if chosen."""

import argparse
import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError, explain_invalid
from benthic.server.options import ServeOptions

Json = dict[str, Any]
_ONLY_OUR_HOST = (
    "Run records are kept by `mda host`, `mda dev` and `mda serve`, so this doesn't apply on LangSmith: "
    "its own pages show a deployment's traces and cost."
)


class Source(Protocol):
    name: str

    def runs(self, query: Json) -> Json: ...

    def run(self, run_id: str) -> Json | None: ...

    def usage(self, query: Json) -> Json: ...


def open_source(args: argparse.Namespace) -> Source:
    """A project's folder stands for its deployment if it has one, and otherwise for what ran in it."""
    gc.disable()  # the command is nearly all imports, which make many objects and no garbage
    folder, names_host = Path(args.name or "."), args.host_url or args.local or args.tenant_id
    if names_host and (args.dev or args.data or args.database_url):
        raise UsageError("Name either a host or a server's data, not both.")
    if args.data or args.database_url:
        if args.name:
            raise UsageError(f"--data and --database-url say where to read, so leave out {args.name!r}.")
        return _Tables(args.data or folder, args.database_url)
    if args.dev or not (names_host or (folder / ".mda" / "deployed.json").exists()):
        if not (args.dev or args.name) and (url := os.environ.get("BENTHIC_DATABASE_URL")):
            return _Tables(folder, url)
        places = (folder / ".mda" / "dev", ServeOptions(folder).data_folder)
        if used := [data for data in places if (data / "server.db").is_file()]:
            data = max(used, key=lambda data: max(file.stat().st_mtime for file in data.glob("server.*")))
            warn(f"note: these are the runs in {os.path.relpath(data)}.")
            return _Tables(data, None)
        if args.dev:
            raise BenthicError(f"Neither `mda dev` nor `mda serve` has kept data in {folder.resolve()}.")
    return _Hosted(args)


class _Hosted:
    def __init__(self, args: argparse.Namespace) -> None:
        from benthic.mda.compiler.project import is_project
        from benthic.mda.deploying.control_plane import is_own_host, open_deployment
        from benthic.mda.deploying.target import Variables, last_flags
        from benthic.web.client import JsonClient

        folder = Path(args.name or ".")
        variables = Variables(folder if is_project(folder) else Path())
        names_host = args.local or args.host_url or last_flags(args, variables).keys() & {"local", "host_url"}
        if not (names_host or variables.find("MDA_HOST_URL", "LANGSMITH_ENDPOINT")):
            raise BenthicError(
                f"{_ONLY_OUR_HOST} For a host of your own, pass --host-url or --local. "
                "For `mda dev` or `mda serve`, pass --dev in the project's folder, or --data."
            )
        plane, deployment = open_deployment(args)
        if not is_own_host(deployment):
            raise BenthicError(_ONLY_OUR_HOST)
        self.name: str = deployment["name"]
        self._api = JsonClient(f"{plane.target.url}/v2/deployments/{deployment['id']}", plane.headers)

    def _get(self, path: str, query: Json) -> Json:
        answer = self._api.send("GET", path, params=query, expect=[404])
        if answer.is_success:
            return dict(self._api.body(answer))
        raise BenthicError("That host's Benthic keeps no records of runs. Upgrade it, and deploy again.")

    def runs(self, query: Json) -> Json:
        return self._get("/runs", query)

    def run(self, run_id: str) -> Json | None:
        answer = self._api.send("GET", f"/runs/{run_id}", expect=[404])
        if answer.is_success:
            return dict(self._api.body(answer))
        self.runs({"limit": 1})  # raises if it is the whole route that the host lacks
        return None

    def usage(self, query: Json) -> Json:
        return self._get("/usage", query)


class _Tables:
    def __init__(self, data: Path, database_url: str | None) -> None:
        from benthic.server.records import queries, reading

        if not (database_url or (data / "server.db").is_file()):
            raise BenthicError(f"There is no server's data in {data}. Pass the --data that the server had.")
        self.name = "The database" if database_url else os.path.relpath(data)
        self._queries, self._reading = queries, reading
        self._engine = reading.open_tables(data, database_url)

    def _read(self, read: Callable[[Any], Any]) -> Any:
        import sqlalchemy as sa
        from pydantic import ValidationError

        try:
            with self._engine.connect() as db:
                if not sa.inspect(db).has_table("run_records"):
                    raise BenthicError(
                        f"{self.name} has no records: this Benthic has not served from it yet."
                    )
                return read(db)
        except ValidationError as error:
            raise UsageError(f"--{explain_invalid(error)}.") from error
        except sa.exc.DBAPIError as error:
            raise BenthicError(f"Can't read the records: {str(error.orig).splitlines()[0]}") from error

    def runs(self, query: Json) -> Json:
        return dict(self._read(lambda db: self._reading.list_runs(db, self._queries.RunsQuery(**query))))

    def run(self, run_id: str) -> Json | None:
        return dict(self._read(lambda db: self._reading.get_run(db, run_id)) or {})

    def usage(self, query: Json) -> Json:
        return dict(self._read(lambda db: self._reading.usage(db, self._queries.UsageQuery(**query))))
