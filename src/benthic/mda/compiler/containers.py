"""The files that run a build in containers: its image, and replicas of it beside PostgreSQL and a proxy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from packaging.specifiers import SpecifierSet

from benthic.base.errors import BenthicError
from benthic.mda.compiler.project import Selection
from benthic.settings.config import read_small_text

NODE = "22"
_PIN = ".python-version"
_PYTHONS = ("3.12", "3.13", "3.11", "3.14")  # in order of preference

_DOCKERFILE = """\
# Written by `mda build`.
FROM python:{python}-slim
{programs}RUN pip install --no-cache-dir uv && useradd --create-home agent && install -d -o agent /data
WORKDIR /app
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/agent uv sync --no-cache --no-dev --compile-bytecode \\
    --python /usr/local/bin/python
ENV PATH=/opt/agent/bin:$PATH
RUN {node_modules}chmod -R a+rX /app
USER agent
EXPOSE 2024
HEALTHCHECK --interval=10s --start-period=60s \\
    CMD ["python", "-c", "import os, urllib.request as web; os.environ['no_proxy'] = '*'; \\
web.urlopen('http://127.0.0.1:2024/ok', timeout=5)"]
ENTRYPOINT ["mda", "serve", "/app", "--data", "/data", "--hostname", "0.0.0.0"]
"""
_GIT = "RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*\n"
_NODE = f"COPY --from=node:{NODE}-slim /usr/local /usr/local\n"
_NODE_MODULES = "python -m benthic.managed.node.modules /app && "

# `mda dev` puts the project's keys in the build while it runs.
_DOCKERIGNORE = "**/.env\n**/.env.*\n**/.venv\n**/.mda\n**/__pycache__\n"

_COMPOSE = """\
# Written by `mda build`. Add POSTGRES_PASSWORD to the project's .env, then run in the project:
#   docker compose --env-file .env -f .mda/build/compose.yaml up --build --detach
name: mda-{name}
services:
  agent:
    build: .
    command: ["--allow-host", "${{AGENT_HOSTNAME:-localhost}}", "--grace", "60", "--metrics-port", "9464"]
    env_file:
      - path: ${{AGENT_ENV_FILE:-../../.env}}
        required: false
    environment:
      BENTHIC_DATABASE_URL: postgresql://postgres@postgres/postgres
      PGPASSWORD: ${{POSTGRES_PASSWORD:?add it to .env, and pass --env-file .env}}
      MDA_LOCAL_DEV: ""
    deploy:
      replicas: ${{AGENT_REPLICAS:-3}}
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 70s
  postgres:
    image: postgres:17
    command: ["postgres", "-c", "max_connections=500"]
    environment:
      POSTGRES_PASSWORD: ${{POSTGRES_PASSWORD:?add it to .env, and pass --env-file .env}}
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1"]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped
  proxy:
    image: caddy:2
    configs:
      - source: proxy
        target: /etc/caddy/Caddyfile
    ports:
      - 127.0.0.1:${{AGENT_PORT:-2024}}:2024
    restart: unless-stopped
configs:
  proxy:
    content: |
      :2024 {{
        reverse_proxy {{
          dynamic a agent 2024 {{
            refresh 2s
          }}
          lb_try_duration 30s
        }}
      }}
volumes:
  database:
"""


def choose_python(selection: Selection, manifest: Mapping[str, Any], named: object) -> str:
    """Return an image's Python: the one named in langgraph.json, the pinned one, or the best that fits.

    A pin that can't be met is taken out of `selection`, since uv would stop at it.
    """
    allowed = SpecifierSet(manifest["project"]["requires-python"])

    def fits(version: str) -> bool:
        return not (allowed & f"=={version}.*").is_unsatisfiable()

    if named is not None and not (isinstance(named, str) and re.fullmatch(r"3\.\d+", named) and fits(named)):
        raise BenthicError(
            f'langgraph.json: python_version must be a version such as "3.12", within {allowed}.'
        )
    text = read_small_text(selection.files[_PIN]) if _PIN in selection.files else ""
    pinned = re.findall(r"(?m)^[^#\d\n]*(3\.\d+)", text)[:1]
    if pinned and not fits(pinned[0]):
        del selection.files[_PIN]
        selection.left_out[_PIN] = f"it pins Python {pinned[0]}, and the build needs {allowed}"
    # An image has the latest patch release, whichever that is.
    usual = [one for one in _PYTHONS if allowed.contains(f"{one}.99")]
    return named or next(filter(fits, [*pinned, *usual]), _PYTHONS[0])


def container_files(
    name: str, manifest: Mapping[str, Any], python: str, lines: Sequence[str], *, with_node: bool
) -> dict[str, bytes]:
    """`manifest` is the build's pyproject.toml, and `lines` are the project's own for the Dockerfile."""
    programs = (_GIT if _needs_git(manifest) else "") + (_NODE if with_node else "")
    dockerfile = _DOCKERFILE.format(
        python=python,
        programs=programs + "".join(f"{line}\n" for line in lines),
        node_modules=_NODE_MODULES if with_node else "",
    )
    compose = _COMPOSE.format(name=re.sub(r"[^a-z0-9_]", "-", name.lower()))
    files = {"Dockerfile": dockerfile, ".dockerignore": _DOCKERIGNORE, "compose.yaml": compose}
    return {file: text.encode() for file, text in files.items()}


def _needs_git(manifest: Mapping[str, Any]) -> bool:
    sources = manifest["tool"]["uv"]["sources"].values()
    each = (one for source in sources for one in (source if isinstance(source, list) else [source]))
    return any("git" in one for one in each) or any(
        "git+" in one for one in manifest["project"]["dependencies"]
    )
