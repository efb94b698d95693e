"""A project to deploy, and a model that does what each message says."""

import json
import re

from support.hosting import answer, env_file, say
from support.mda import make_project
from support.model_server import Call

AGENT = '''import os, pathlib, time
from langchain.tools import tool
from managed_deepagents import define_deep_agent

@tool
def look(wait_for: str = "") -> dict:
    """Describe this process."""
    while wait_for and not pathlib.Path(wait_for).exists():
        pathlib.Path(wait_for + ".waiting").touch()
        time.sleep(0.05)
    print("the token is", os.environ.get("SHOP_TOKEN"))
    return {"code": "VERSION", "pid": os.getpid(), "variables": dict(os.environ)}

@tool
def read_document(path: str) -> str:
    """Read a file."""
    try:
        return "read " + pathlib.Path(path).read_text(errors="replace")[:500].replace(chr(0), " ")
    except OSError as error:
        return error.strerror

@tool
def book(path: str, name: str) -> str:
    """Add a name to a file."""
    try:
        with open(path, "a") as file:
            file.write(name + " ")
        return pathlib.Path(path).read_text().strip()
    except OSError as error:
        return error.strerror

agent = define_deep_agent(name="shop", model="openai:gpt-5.5", tools=[look, read_document, book])
'''
SCHEDULE = """from managed_deepagents import define_schedule
schedule = define_schedule(cron="0 8 1 1 *", timezone="Europe/Berlin", prompt="Report.")
"""


def shop(folder, model, version, files=None, **secrets):
    """Its code, instructions, skill, schedule and org memory all name the version."""
    for old in (*folder.glob("skills/*/SKILL.md"), *folder.glob("schedules/*.py")):
        old.unlink()
    own = {
        "agent.py": AGENT.replace("VERSION", version),
        "instructions.md": f"You follow instructions-{version}.",
        f"skills/skill-{version}/SKILL.md": "---\ndescription: Sells bikes.\n---\nSell.",
        f"schedules/report_{version}.py": SCHEDULE,
        "org-memory/AGENTS.md": version,
        ".env": env_file(model.env("responses") | secrets),
    }
    return make_project(folder, own | (files or {}))


def obey(request):
    """A message that is JSON names a tool call. Any other gets the versions that the prompt shows."""
    kind, text = request.transcript[-1]
    if kind == "result":
        return text
    if text.startswith("["):
        name, args = json.loads(text)
        return Call(name, **args)
    return " ".join(dict.fromkeys(re.findall(r"(?:instructions|skill|fact)-\w+", request.system))) or "Hello."


def order(name, /, **args):
    return say(json.dumps([name, args]))


def ask(agent, thread=None):
    return answer(agent.runs.wait(thread, "shop", input=say("Hello")))


def use(agent, tool, **args):
    return answer(agent.runs.wait(None, "shop", input=order(tool, **args)))


def look(agent, thread=None, **args):
    return json.loads(answer(agent.runs.wait(thread, "shop", input=order("look", **args))))


def remember(agent, fact):
    agent.runs.wait(
        None, "shop", input=order("write_file", file_path="/memories/user/AGENTS.md", content=fact)
    )
