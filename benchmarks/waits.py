"""Times what users wait for beside a step, through its real interface, at a size and at ten times it.

python benchmarks/waits.py [CASE ...] prints a Markdown table. The TypeScript case needs `.ci/typescript`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from snapshots import make_project as make_sources

from support.dcode import DCODE, write
from support.hosting import Host, say
from support.mda import AGENT, Dev, lend_node_modules, make_project
from support.model_server import Call, ModelServer

ROUNDS = 3
API = """
import sys, time
began = time.perf_counter()
from benthic import create_cli_agent
agent, _ = create_cli_agent("openai:gpt-5.2", "bench", auto_approve=True)
agent.invoke({"messages": [("user", "Hi")]}, {"configurable": {"thread_id": "one"}})
print(time.perf_counter() - began)
"""
TYPESCRIPT = """
import { tool } from "langchain";
import { defineDeepAgent } from "managed-deepagents";
import { z } from "zod";
const page = tool(({ n }) => `page ${n} `.repeat(150), {
  name: "page", description: "Reads a page.", schema: z.object({ n: z.number() }),
});
export const agent = defineDeepAgent({ name: "shop", model: "openai:gpt-5.5", tools: [page] });
"""


def timed(work, *args, **options):
    began = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - began


def environment(folder, model):
    return {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), **model.env("responses")}


def repository(folder, files):
    make_sources(folder / "project", files)
    subprocess.run(["git", "init", "-q", folder / "project"], check=True)
    return folder / "project"


def managed_project(folder, model, modules):
    files = {f"helpers/part{number}.py": f"VALUE = {number}\n" * 200 for number in range(modules)}
    variables = "".join(f"{name}={value}\n" for name, value in model.env("responses").items())
    return make_project(folder / "shop", {**files, ".env": variables})


def first_command(folder, model, files):
    """A first `dcode -n` that runs one changing command"""
    project = repository(folder, files)
    model.script(Call("execute", command="touch made"), "Done.")
    argv = [DCODE, "-n", "Go", "-q", "-S", "all"]
    env = environment(folder, model)
    return timed(subprocess.run, argv, cwd=project, env=env, input=b"", capture_output=True, check=True)


def python_api(folder, model, files):
    """From importing `create_cli_agent` to its first answer"""
    options = {"cwd": repository(folder, files), "env": environment(folder, model)}
    model.script(*["Hello."] * ROUNDS)
    runs = (subprocess.check_output([sys.executable, "-c", API], **options) for _ in range(ROUNDS))
    return statistics.median(map(float, runs))


def editor(folder, model, files):
    """From an editor's launch of `dcode --acp` to its first answer"""
    project = repository(folder, files)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment(folder, model)}

    def once():
        model.script("Hello.")
        began = time.perf_counter()
        with subprocess.Popen([DCODE, "--acp"], text=True, **pipes) as agent:

            def call(method, **params):
                request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
                print(json.dumps(request), file=agent.stdin, flush=True)
                return next(m for m in map(json.loads, agent.stdout) if m.get("id") == method)["result"]

            call("initialize", protocolVersion=1)
            session = call("session/new", cwd=str(project), mcpServers=[])["sessionId"]
            call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hi"}])
            return time.perf_counter() - began

    return statistics.median(once() for _ in range(ROUNDS))


def dev_save(folder, model, modules):
    """From a save under `mda dev` to the new code's answer"""
    root = managed_project(folder, model, modules)
    with Dev(root) as dev:
        client = dev.ready().client()

        def save(number):
            model.script("Hello.")
            write(root / "agent.py", f"{AGENT}# {number}\n")
            dev.ready(number + 2)
            client.runs.wait(None, "shop", input=say("Hi"))

        times = []
        for number in range(ROUNDS):
            time.sleep(5)  # a person's pause between two saves
            times.append(timed(save, number))
    return statistics.median(times)


def redeploy(folder, model, modules):
    """A redeploy of changed code, with packages from a local folder"""
    root = managed_project(folder, model, modules)
    with Host(folder / "host") as host:
        times = []
        for number in range(1 + ROUNDS):
            write(root / "agent.py", f"{AGENT}# {number}\n")
            times.append(timed(host.mda, "deploy", root))
    return statistics.median(times[1:])


def typescript_step(folder, model, steps):
    """A step with a TypeScript tool, at the end of a thread"""
    root, arrivals = managed_project(folder, model, 0), []
    (root / "agent.py").unlink()
    write(root / "agent.ts", TYPESCRIPT)
    lend_node_modules(folder)

    def respond(request):
        arrivals.append(time.perf_counter())
        return Call("page", n=len(arrivals)) if len(arrivals) <= steps else "Done."

    model.respond = respond
    with Dev(root) as dev:
        dev.ready().client(timeout=600).runs.wait(None, "shop", input=say("Go"))
    return statistics.median(later - earlier for earlier, later in pairwise(arrivals[-10:]))


CASES = {
    first_command: (20_000, "files"),
    python_api: (2_000, "files"),
    editor: (2_000, "files"),
    dev_save: (20, "modules"),
    redeploy: (20, "modules"),
    typescript_step: (20, "steps"),
}

if __name__ == "__main__":
    rows = []
    for case, (size, unit) in CASES.items():
        if case.__name__ in sys.argv or not sys.argv[1:]:
            times = []
            for scale in (1, 10):
                with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
                    times.append(case(Path(folder).resolve(), model, size * scale))
            rows.append(f"| {case.__doc__} | {size:,} {unit} | {times[0]:.3g} s | {times[1]:.3g} s |")
    print("| Wait | Size | Time | At ten times the size |", "|---|---|---|---|", *rows, sep="\n")
