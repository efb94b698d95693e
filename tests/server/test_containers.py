import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from benthic.mda.compiler.containers import choose_python, container_files
from benthic.mda.compiler.project import Selection


def files(python=">=3.11", dependencies=(), with_node=False, **sources):
    project = {"requires-python": python, "dependencies": dependencies}
    manifest = {"project": project, "tool": {"uv": {"sources": sources}}}
    version = choose_python(Selection(Path()), manifest, None)
    made = container_files("My_Agent", manifest, version, [], with_node=with_node)
    return {name: content.decode() for name, content in made.items()}


@pytest.mark.parametrize(("wanted", "image"), [(">=3.11", "3.12"), (">=3.13.1", "3.13"), ("<3.12", "3.11")])
def test_the_image_has_a_python_that_the_project_allows(wanted, image):
    assert f"FROM python:{image}-slim" in files(wanted)["Dockerfile"]


def test_git_is_installed_only_for_a_dependency_that_needs_it():
    assert "git" not in files()["Dockerfile"]
    assert "git" in files(kit={"git": "https://git.example/kit"})["Dockerfile"]
    assert "git" in files(dependencies=["kit @ git+https://git.example/kit"])["Dockerfile"]


def test_node_is_installed_only_for_typescript():
    assert "node" not in files()["Dockerfile"]
    assert "COPY --from=node" in files(with_node=True)["Dockerfile"]


def test_only_the_proxy_is_published_and_only_on_loopback():
    services = yaml.safe_load(files()["compose.yaml"])["services"]
    [port] = [port for service in services.values() for port in service.get("ports", ())]
    assert port.startswith("127.0.0.1:")


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_accepts_the_file_and_gives_the_agent_its_keys(tmp_path):
    build = tmp_path / ".mda" / "build"
    build.mkdir(parents=True)
    (build / "compose.yaml").write_text(files()["compose.yaml"])
    (tmp_path / ".env").write_text("POSTGRES_PASSWORD=a@b/c\nOPENAI_API_KEY=key\nMDA_LOCAL_DEV=1\n")
    command = [
        "docker-compose",
        "--env-file",
        ".env",
        "-f",
        build / "compose.yaml",
        "config",
        "--format",
        "json",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    given = json.loads(done.stdout)["services"]["agent"]["environment"]
    assert (given["PGPASSWORD"], given["OPENAI_API_KEY"], given["MDA_LOCAL_DEV"]) == ("a@b/c", "key", "")
