"""A real `mda host` on loopback, whose revisions uv builds with no network."""

import importlib.metadata
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client

from support.dcode import write
from support.mda import MDA
from support.waiting import eventually


def make_home(home):
    """Its uv.toml names a folder of wheels as the only source of packages.

    Each has the name and version of an installed package, and holds only a path to where that is installed.
    So uv really resolves, locks and installs, and Benthic really comes from the archive, in about a second.
    """
    wheels = home / "wheels"
    wheels.mkdir(parents=True)
    for package in importlib.metadata.distributions():
        name, version = re.sub(r"[-_.]+", "_", package.name).lower(), package.version
        extras = "".join(
            f"Provides-Extra: {each}\n" for each in package.metadata.get_all("Provides-Extra", ())
        )
        info = f"{name}-{version}.dist-info"
        files = {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extras}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}.pth": sysconfig.get_path("purelib") + "\n",
        }
        if name != "benthic":
            with zipfile.ZipFile(wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                for path, text in files.items():
                    wheel.writestr(path, text)
                wheel.writestr(
                    f"{info}/RECORD", "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
                )
    settings = f'no-index = true\noffline = true\npython-downloads = "never"\nfind-links = ["{wheels}"]\n'
    write(home / ".config" / "uv" / "uv.toml", settings)
    return home


def host_variables(home):
    """Builds need the wheels, and agents the packages that those lead to."""
    shared = filter(os.path.exists, (home / "wheels", sysconfig.get_path("purelib")))
    return {"PATH": os.environ["PATH"], "HOME": str(home), "MDA_HOST_SHARED": ":".join(map(str, shared))}


def mda_for(env):
    """The command searches PYTHONPATH last, so another Benthic there needs an entry point of its own."""
    program = "import sys; from benthic.mda.main import main; sys.exit(main())"
    return [sys.executable, "-P", "-c", program] if "PYTHONPATH" in env else [MDA]


def run_mda(*args, home, env=None, code=0, cwd=None):
    done = subprocess.run(
        [*mda_for(env or {}), *map(str, args)],
        env=host_variables(home) | (env or {}),
        cwd=cwd or home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code and "Traceback" not in done.stderr.partition("log:")[0], (
        done.stdout + done.stderr
    )
    return done


class Host:
    def __init__(self, folder, database_url=None, env=None):
        self.env = env or {}
        self.home, self.data, self._log = make_home(folder / "home"), folder / "data", folder / "host.log"
        self.place = ["--data", str(self.data), *(["--database-url", database_url] if database_url else [])]
        self.port = 0
        self.key = self.new_key()

    def new_key(self, *flags):
        done = run_mda("host", "keys", "create", *self.place, *flags, home=self.home, env=self.env)
        return done.stdout.strip()

    def start(self):
        """Also after a stop or a kill, on the same port."""
        env = host_variables(self.home) | {"HOSTS_OWN_TOKEN": "of-the-host"} | self.env
        starts = self.log().count("Hosting on")
        with self._log.open("a") as log:
            command = [*mda_for(self.env), "host", *self.place, "--port", str(self.port)]
            self.process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        eventually(lambda: self.log().count("Hosting on") > starts or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log()
        self.url = re.findall(r"Hosting on (\S+),", self.log())[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = self.caller(self.key)
        return self

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def caller(self, key):
        headers = {"x-api-key": key} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def mda(self, *args, key=None, env=None, **options):
        variables = {"MDA_HOST_URL": self.url, "LANGSMITH_API_KEY": key or self.key, **(env or {})}
        done = run_mda(*args, home=self.home, env=variables, **options)
        return done.stdout + done.stderr

    def agent(self, name, **options):
        return get_sync_client(url=f"{self.url}/agents/{name}", **{"api_key": self.key} | options)

    def deployment(self, name):
        [found] = self.http.get("/v2/deployments", params={"name": name}).json()["resources"]
        return found

    def folder(self, name):
        return self.data / "deployments" / self.deployment(name)["id"]

    def pid(self, seen):
        """The id, outside its sandbox, of the process that `look` described."""
        if sys.platform != "linux":
            return seen["pid"]
        mark = f"\0MDA_HUB_KEY={seen['variables']['MDA_HUB_KEY']}\0".encode()
        for pid in descendants(self.process.pid):
            with suppress(OSError):
                if mark in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
                    return pid
        raise AssertionError("The process has ended.")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log(), self.log()


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                yield child
                yield from descendants(child)


def env_file(values):
    return "".join(f"{name}={value}\n" for name, value in values.items())


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def answer(state):
    content = state["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def archive_of(*members):
    """Each is a name and its bytes, or a `TarInfo`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
            else:
                entry = tarfile.TarInfo(member[0])
                entry.size = len(member[1])
                tar.addfile(entry, io.BytesIO(member[1]))
    return buffer.getvalue()
