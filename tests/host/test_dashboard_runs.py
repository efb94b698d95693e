"""Runs, usage and logs in the dashboard and in `mda logs`, from real runs on a real host."""

import json
import re
import sqlite3
import subprocess
import uuid
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.dashboard import MARKS, MARKUP, address_of, check_on_a_phone, enter, tab, watched_page
from support.dcode import write
from support.hosted_shop import order, shop
from support.hosting import say
from support.mda import MDA
from support.waiting import eventually

pytestmark = MARKS
AGENT = '''from langchain.tools import tool
from managed_deepagents import define_deep_agent

@tool
def stock(item: str) -> str:
    """Count an item."""
    return {"bells": "3"}[item]

@tool
def refund() -> str:
    """Pay back."""
    return "Paid."

tools = [stock, refund]
agent = define_deep_agent(name="shop", model="openai:gpt-5.5", tools=tools, interrupt_on={"refund": True})
'''
IDENTITY = """from managed_deepagents import define_identity, providers
http = {"mode": "validated_token", "providers": [providers.guest()]}
identity = define_identity.preset("private-assistant", {"ingress": {"http": http}})
"""
TENANTS = """from managed_deepagents import define_identity
identity = define_identity.preset("multi-tenant-saas")
"""
APP = '''import logging
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.graph import MessagesState, StateGraph

@tool
def step(number: int) -> str:
    """Do nothing."""
    return {1500: lambda: 1 / 0}.get(number, str)()

@tool
def batch() -> str:
    """Call another tool many times."""
    step.batch([{"number": n} for n in range(1999)], {"max_concurrency": 1}, return_exceptions=True)
    return "Done."

def lines():
    raise ValueError("first line\\nsecond line")

def handled():
    try:
        {}["inner"]
    except KeyError:
        raise RuntimeError("outer") from None

def timeout():
    raise TimeoutError

def bare():
    assert False

def group():
    raise ExceptionGroup("both", [KeyError(), OSError()])

def deep(depth=60):
    if depth:
        try:
            deep(depth - 1)
        except Exception as error:
            raise LookupError("the very last words") from error
    raise ValueError

def chatter():
    for number in range(1200):
        logging.info("line %04d", number)
    logging.warning("nearly out of bells")

def many():
    batch.invoke({})

def unpriced():
    FakeListChatModel(responses=["Hi"]).invoke("Hello")

def act(state):
    globals().get(state["messages"][-1].content, str)()

graph = StateGraph(MessagesState).add_node(act).set_entry_point("act").compile()
'''


def start(host, name, body, headers=None, *, in_thread=True):
    """Returns the id of a run, once it has ended."""
    base = f"/agents/{name}"
    if in_thread:
        base += "/threads/" + host.http.post(f"{base}/threads", json={}, headers=headers).json()["thread_id"]
    reply = host.http.post(f"{base}/runs/wait", json={"assistant_id": "shop", "input": body}, headers=headers)
    return reply.headers["content-location"].rpartition("/")[2]


def act(host, name, **options):
    return start(host, "plain", say(name), **options)


@pytest.fixture(scope="module")
def plain(host, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs") / "app"
    write(root / "graph.py", APP)
    write(
        root / "langgraph.json", json.dumps({"dependencies": ["."], "graphs": {"shop": "./graph.py:graph"}})
    )
    host.mda("deploy", root, "--name", "plain")
    return root


@pytest.fixture(scope="module")
def desk(host, model, tmp_path_factory):
    files = {"agent.py": AGENT, "identity.py": TENANTS}
    root = shop(
        tmp_path_factory.mktemp("runs") / "desk", model, "one", files, MDA_INGRESS_SECRET="of-the-backend"
    )
    host.mda("deploy", root)
    return root


@pytest.fixture
def page(browser, host):
    with watched_page(browser) as page:
        enter(page, host.url, host.key)
        yield page


def by(actor):
    return {
        "x-mda-ingress-secret": "of-the-backend",
        "x-mda-actor-id": actor.encode(),
        "x-mda-tenant-id": "north",
    }


def row_of(page, run):
    return page.get_by_role("row").filter(has_text=run[-8:])


def open_run(page, host, name, run):
    page.goto(f"{address_of(host, name)}#runs/{run}")
    expect(page.get_by_role("link", name="Open its log")).to_have_attribute("href", re.compile(run))


def chart(page, title):
    return page.locator(".chart").filter(has=page.get_by_role("heading", name=title))


def test_the_charts_tell_nothing_from_unknown_and_are_read_by_keyboard(host, plain, page):
    page.goto(f"{address_of(host, 'plain')}#overview?range=30d")
    expect(page.locator(".blank")).to_have_text(["No runs on record"] * 4)
    older = [act(host, name) for name in ("lines", "unpriced", "idle")]
    act(host, "idle")
    with closing(sqlite3.connect(host.folder("plain") / "data/server.db", timeout=60)) as db, db:
        earlier = "created_at = datetime(created_at, '-3 days'), hour = hour - 72"
        db.execute(f"UPDATE run_records SET {earlier} WHERE position <= ?", [len(older)])

    page.get_by_role("link", name="7 days").click()
    expect(chart(page, "Runs").locator(".figure")).to_have_text("4")
    expect(chart(page, "Runs").locator(".axis span")).to_have_text(["4", "2", "0"])
    expect(chart(page, "Errors")).to_contain_text("25% of runs")
    expect(chart(page, "Spend").locator(".figure")).to_have_text("Unknown")
    expect(page.get_by_label("Spend by model")).to_contain_text("no price")
    bars = chart(page, "Runs").locator(".plot i").evaluate_all("bars => bars.map((bar) => bar.offsetHeight)")
    assert bars[0] == pytest.approx(3 * bars[1], abs=3)

    slider, heard = page.get_by_role("slider", name="Runs over time"), []
    for key in ("Home", *["ArrowRight"] * 6):
        slider.press(key)
        heard.append(slider.get_attribute("aria-valuetext").partition(": ")[2])
    assert [words for words in heard if words != "no runs on record"] == ["3 runs", "1 run"]
    expect(chart(page, "Runs").locator(".readout")).to_contain_text("so far")
    page.get_by_text("Show these as a table").press("Enter")
    expect(page.get_by_role("table", name="Usage over time").get_by_role("row").last).to_contain_text(
        "no price"
    )
    check_on_a_phone(page)

    page.get_by_role("link", name="24 hours").click()
    expect(chart(page, "Runs").locator(".figure")).to_have_text("1")
    expect(chart(page, "Errors")).to_contain_text("No errors")


def test_a_failure_shows_its_true_cause_and_its_log_the_whole_traceback(host, plain, page):
    causes = {
        "lines": "ValueError: first line\nsecond line",
        "handled": "RuntimeError: outer",
        "timeout": "TimeoutError",
        "bare": "AssertionError",
        "group": "ExceptionGroup: KeyError",
        "deep": "LookupError: the very last words",
    }
    runs = {name: act(host, name, in_thread=False) for name in causes}
    page.goto(f"{address_of(host, 'plain')}#runs")
    page.get_by_label("Outcome").select_option("error")
    for name, cause in causes.items():
        expect(row_of(page, runs[name])).to_contain_text(cause)
    expect(page.get_by_role("row").filter(has_text="success")).to_have_count(0)
    check_on_a_phone(page)

    row_of(page, runs["deep"]).get_by_role("link").click()
    expect(page.locator(".problem")).to_contain_text("graph.py")
    page.get_by_role("link", name="Open its log").click()
    line = page.get_by_role("log").locator("p")
    expect(line).to_have_count(1)
    expect(line).to_contain_text(
        re.compile(r"Traceback.*cut here.*LookupError: the very last words", re.DOTALL)
    )
    check_on_a_phone(page)

    shown = host.mda("logs", plain, "--run", runs["handled"][:28].upper(), "--level", "Warning")
    assert "RuntimeError: outer" in shown and shown.count("ERROR") == 1


def test_an_old_line_is_found_by_paging_search_level_and_date(host, plain, page):
    run = act(host, "chatter")
    page.goto(f"{address_of(host, 'plain')}#logs?run={run[-8:]}")
    log = page.get_by_role("log")
    expect(log).to_contain_text(re.compile("nearly out of bells.*run status", re.DOTALL))
    page.reload()
    for count in (500, 1000):
        expect(log.locator("p")).to_have_count(count)
        page.get_by_role("button", name="Show earlier lines").click()
    expect(page.get_by_text("There is nothing earlier")).to_be_visible()
    assert re.findall(r"line (\d{4})", log.inner_text()) == [f"{number:04}" for number in range(1200)]

    page.get_by_label("Search").fill("LINE 0007")
    page.keyboard.press("Enter")
    expect(log.locator("p")).to_have_text([re.compile(r"\w{3} \d+, .*line 0007")])
    page.get_by_label("Search").clear()
    page.get_by_label("Level").select_option("warning")
    expect(log.locator("p")).to_have_text([re.compile("nearly out of bells")])
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No line matches")).to_be_visible()

    last = host.mda("logs", "plain", "--run", run, "--search", "line 11", "-n", "60")
    earlier = host.mda(
        "logs",
        "plain",
        "--run",
        run,
        "--search",
        "line 11",
        "--before",
        re.search(r"--before (\d+)", last)[1],
    )
    assert re.findall(r"line (\d{4})", earlier + last) == [str(number) for number in range(1100, 1200)]
    assert "No line matches" in host.mda("logs", "plain", "--until", "2020-01-01")
    assert "must be a run's id" in host.mda("logs", "plain", "--run", "oops", code=1)

    with closing(sqlite3.connect(host.data / "host.db", timeout=60)) as db, db:
        db.execute(
            "INSERT INTO host_log_cuts SELECT id, 'deploy', 'INFO', '2019-05-04 12:00:00' FROM host_revisions"
        )
    page.reload()
    expect(page.get_by_text("No line matches")).not_to_contain_text("gone")
    page.get_by_label("Level").select_option("info")
    expect(page.get_by_text("older lines are gone")).to_contain_text("May 4, 2019")
    assert "older lines are gone" in host.mda("logs", "plain", "--run", str(uuid.uuid4()))


def test_a_followed_log_keeps_its_filters(host, plain):
    variables = {"HOME": str(host.home), "MDA_HOST_URL": host.url, "LANGSMITH_API_KEY": host.key}
    command = [MDA, "logs", "plain", "--follow", "--level", "error", "--lines", "1"]
    first = act(host, "bare")
    eventually(lambda: first in host.mda("logs", "plain", "--lines", "5"))
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as following:
        try:
            assert first in following.stdout.readline()
            act(host, "idle")
            second = act(host, "timeout")
            assert second in next(line for line in following.stdout if "run_id" in line)
        finally:
            following.kill()


def test_runs_are_paged_and_a_new_one_moves_nothing_that_is_being_read(host, plain, page):
    for _ in range(50):
        host.http.post("/agents/plain/runs/wait", json={"assistant_id": "shop", "input": say("idle")})
    newest = act(host, "idle")
    page.goto(f"{address_of(host, 'plain')}#runs")
    links = page.get_by_role("table").get_by_role("link")
    expect(links).to_have_count(50)
    links.last.focus()
    before = (links.all_inner_texts(), links.last.bounding_box())
    arrived = act(host, "idle")
    news = page.get_by_role("button", name="Show 1 new run")
    expect(news).to_be_in_viewport()
    assert (links.all_inner_texts(), links.last.bounding_box()) == before
    expect(links.last).to_be_focused()
    news.click()
    expect(row_of(page, arrived)).to_be_in_viewport()

    page.get_by_role("link", name="Older").click()
    expect(links.first).to_have_text(before[0][-1])
    page.get_by_role("link", name="Newest").click()
    row_of(page, newest).get_by_role("link").click()
    page.get_by_role("link", name="Open its thread").click()
    expect(page.locator("#messages")).to_contain_text("idle")
    host.agent("plain").threads.delete(page.url.rpartition("#")[2])
    open_run(page, host, "plain", newest)
    expect(page.get_by_text("Its thread is gone")).to_be_visible()


def test_a_run_of_two_thousand_calls_stays_usable(host, plain, page):
    open_run(page, host, "plain", act(host, "many"))
    rows = page.locator(".timeline li .span")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("1,999 calls · 1 failed")
    rows.press("Enter")
    expect(rows).to_have_count(251)
    page.get_by_role("button", name="Show 250 more of 1,749").click()
    expect(rows).to_have_count(501)
    page.get_by_role("button", name="Failed").click()
    expect(rows).to_contain_text(["ZeroDivisionError"])
    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Slowest").click()
    expect(rows.first).to_contain_text("batch")
    expect(page.get_by_role("row").filter(has_text="step")).to_contain_text("1,999")


def test_runs_are_told_apart_and_open_as_a_timeline_with_their_thread_and_log(host, model, desk, page):
    delegated = order(
        "task", subagent_type="general-purpose", description=json.dumps(["stock", {"item": "horns"}])
    )
    nested, waiting = (
        start(host, "desk", delegated, by("zoë/b")),
        start(host, "desk", order("refund"), by(MARKUP)),
    )
    page.goto(address_of(host, "desk"))
    expect(row_of(page, waiting).get_by_role("cell")).to_contain_text(["waiting", MARKUP, "1", "$"])
    expect(page.get_by_label("Spend by model")).to_contain_text(re.compile(r"gpt-5\.5\$0\.\d*[1-9]"))
    expect(page.get_by_label("Spend by caller").get_by_role("link")).to_contain_text(["zoë", MARKUP])
    check_on_a_phone(page)
    page.get_by_label("Spend by caller").get_by_role("link", name="zoë").click()
    expect(page.get_by_role("table", name="Runs", exact=True).get_by_role("link")).to_have_text([nested[-8:]])

    open_run(page, host, "desk", nested)
    page.reload()
    expect(page.locator(".timeline > ol > li > .span b, .timeline summary b")).to_have_text(
        ["openai:gpt-5.5", "task", "openai:gpt-5.5"]
    )
    expect(page.locator(".timeline details li")).to_contain_text(["gpt-5.5", "KeyError", "gpt-5.5"])
    starts = page.locator(".timeline i").evaluate_all(
        "bars => bars.map((bar) => bar.getBoundingClientRect().x)"
    )
    assert starts == sorted(starts) and starts[0] < starts[-1]
    check_on_a_phone(page)
    page.get_by_role("link", name="Open its log").click()
    expect(page.get_by_role("log")).to_contain_text("KeyError: 'horns'")
    page.go_back()
    page.get_by_role("link", name="Open its thread as zoë/b").click()
    expect(page.locator("#messages")).to_contain_text("horns")
    expect(page.locator("#caller-name")).to_contain_text("zoë/b")


def test_a_guests_thread_stays_private_and_the_run_says_why(host, model, desk, page):
    shop(desk, model, "two", {"identity.py": IDENTITY}, MDA_GUEST_SIGNING_KEY="k" * 40)
    host.mda("deploy", desk, "--name", "public")
    token = host.http.post("/agents/public/identity/guest").json()["token"]
    open_run(
        page, host, "public", start(host, "public", say("A secret"), {"authorization": f"Bearer {token}"})
    )
    expect(page.get_by_text("private to its caller")).to_be_visible()
    expect(page.get_by_role("link", name="Open its thread")).to_have_count(0)
    tab(page, "Runs").click()
    expect(page.get_by_role("table")).not_to_contain_text("A secret")
