"""The chat page in Chromium, on a real `mda dev`."""

import hashlib
import random
import re
import shutil
import uuid
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from benthic.agent.events import CUT_OFF, UNANSWERED
from benthic.chat.translate import STREAM_MODES
from support.dcode import write
from support.mda import Dev, make_project
from support.model_server import Call, Failure, ModelServer, Reply
from support.waiting import eventually

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
expect.set_options(timeout=15_000)

AGENT = '''import asyncio
from pathlib import Path

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.chat_models import init_chat_model
from langchain.tools import tool
from langgraph.types import interrupt
from managed_deepagents import define_deep_agent

@tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"

@tool
def ask_size() -> str:
    """Ask for a frame size."""
    return f"size {interrupt('Which size?')!r}"

@tool
def paint(colour: str) -> str:
    """Paint a frame."""
    return colour

async def wait_for(file):
    while not Path(file).exists():
        await asyncio.sleep(0.02)

@tool
async def ship(folder: str) -> str:
    """Ship an order, slowly."""
    with Path(folder, "shipped").open("a") as log:
        log.write("x")
    await wait_for(f"{folder}/go")
    return "shipped"

@tool
async def consult(folder: str) -> str:
    """Ask another model."""
    await init_chat_model("openai:gpt-5.5", use_responses_api=True).ainvoke("Well?")
    Path(folder, "consulted").touch()
    await wait_for(f"{folder}/go")
    return "consulted"

agent = define_deep_agent(
    name="shop",
    model="openai:gpt-5.5",
    tools=[refund, ask_size, ship, consult, paint],
    middleware=[HumanInTheLoopMiddleware({"paint": True})],
    interrupt_on={"refund": True, "ship": True},
)
'''
IDENTITY = """from managed_deepagents import define_identity
identity = define_identity.preset("multi-tenant-saas")
"""
LIMITS = """from managed_deepagents import define_limits
prices = {"gpt-5.5": {"input": 0, "output": 100}}
limits = define_limits(steps_per_run=2, input_bytes=1000, dollars_per_day=0.01, prices=prices)
"""
SMALL_TARGETS = """[...document.querySelectorAll("button, input, textarea, summary, nav a")]
  .filter((each) => each.offsetWidth && Math.min(each.offsetWidth, each.offsetHeight) < 44)
  .map((each) => each.outerHTML)"""
STREAM = """async (text) => {
  const { LiveMarkdown } = await import("/_mda/markdown.js");
  const live = new LiveMarkdown(document.createElement("div"));
  for (let end = 0; end < text.length + 3; end += 3) live.show(text.slice(0, end));
  return live.container.innerHTML;
}"""
RENDER = """async (text) => {
  const { markdown } = await import("/_mda/markdown.js");
  const box = document.createElement("div");
  box.append(...markdown(text));
  return box.innerHTML;
}"""


@pytest.fixture(scope="module")
def model():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def dev(model, tmp_path_factory):
    root = make_project(
        tmp_path_factory.mktemp("page") / "shop", {"agent.py": AGENT, "identity.py": IDENTITY}
    )
    with Dev(root, env=model.env("responses")) as running:
        yield running.ready()


@pytest.fixture
def page(browser, dev, model):
    model._script.clear()  # or one failure would fail every later test
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(dev.url) or faults.append(request.url))
        page.goto(dev.url)
        expect(page.get_by_role("heading", name="Try shop")).to_be_visible()
        yield page
        assert faults == []


def send(page, text):
    page.locator("#prompt").fill(text)
    expect(page.locator("#send")).to_be_enabled()
    page.locator("#prompt").press("Enter")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def expect_reply(page, text):
    expect(page.locator("#messages .assistant").last).to_have_text(text)
    expect(page.locator("#stop")).to_be_hidden()


def expect_calls(page, *states, reloaded=False):
    expect(page.locator(".tool .state")).to_have_text(list(states))
    if reloaded:
        page.reload()
        expect_calls(page, *states)


def row(page, title):
    return page.locator("#threads a", has_text=title)


def save_a_file(dev):
    starts = dev.log().count("is ready")
    write(dev.root / "instructions.md", f"Revision {starts}.")
    dev.ready(starts + 1)


def hold(page, pattern):
    """Keep the next such request from the server, until the test lets it go on."""
    held = []
    page.route(pattern, lambda route: route.continue_() if held else held.append(route))

    def wait():
        eventually(lambda: page.evaluate("1") and held)
        return held[0]

    return wait


def call_as(page, actor, tenant):
    page.locator("#caller").click()
    page.get_by_label("Actor id").fill(actor)
    page.get_by_label("Tenant id").fill(tenant)
    page.keyboard.press("Enter")
    expect(page.locator("#caller-name")).to_have_text(f"{actor} · {tenant}")


def test_a_reply_streams_outlives_a_page_reload_and_stays_when_it_is_stopped(page, model):
    model.script(Reply("**Bold** start, " + "and more " * 20, stall_after=6))
    page.locator("#prompt").fill("Go on for ever")
    page.locator("#send").dblclick()
    expect(page.locator("#live strong")).to_have_text("Bold")
    page.reload()
    expect(page.locator(".user")).to_have_text("Go on for ever")
    expect(page.locator("#live strong")).to_have_text("Bold")
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.keyboard.press("Escape")
    model.script("Back again.")
    send(page, "Hello?")
    expect_reply(page, "Back again.")
    page.reload()
    turns = ["Go on for ever", re.compile("^Bold start"), "Stopped. This reply was cut short."]
    expect(page.locator("#messages > *")).to_have_text([*turns, "Hello?", "Back again."])
    expect(page.locator("#failure")).to_be_hidden()


def test_each_call_is_approved_or_rejected_by_keyboard(page, dev, model):
    model.script([Call("refund", order="A1"), Call("refund", order="B\u202e2")], "One refunded.")
    send(page, "Refund both")
    expect(page.locator(".question")).to_have_count(2)
    page.reload()
    expect(page.locator(".question").last).to_contain_text("B\\u202e2")
    for key in ("Enter", "Tab", "Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("Too old\n")
    expect_reply(page, "One refunded.")
    expect(page.locator("#prompt")).to_have_value("")
    expect_calls(page, "done", "rejected", reloaded=True)
    expect(page.locator(".tool .reason")).to_have_text("Reason: Too old")
    marks = dev.client().threads.get(page.url.partition("#")[2])["values"]["messages"][-2][
        "response_metadata"
    ]
    assert (marks["benthic"]["outcome"], marks["benthic"]["reason"]) == ("rejected", "Too old")
    assert "refunded A1" in model.requests[-1].text
    assert "Too old" in model.requests[-1].text
    assert "refunded B" not in model.requests[-1].text


def test_a_call_with_no_result_says_whether_it_may_have_run(page, dev, model, tmp_path):
    label = Call("write_file", file_path="/label.txt", content="Fragile")
    model.script(Call("refund", order="A1"), [label, Call("ship", folder=str(tmp_path))])
    send(page, "Refund it")
    expect_calls(page, "waiting")
    send(page, "No, ship it")
    expect_calls(page, "stopped, never ran", "waiting", "waiting")
    button(page, "Approve").click()
    expect_calls(page, "stopped, never ran", "done", "running", reloaded=True)
    eventually((tmp_path / "shipped").exists)
    button(page, "Stop").click()
    expect_calls(page, "stopped, never ran", "done", "stopped, may have run", reloaded=True)
    model.script(Call("refund", order="A2"))
    send(page, "Refund the other")
    expect_calls(page, "stopped, never ran", "done", "stopped, may have run", "waiting", reloaded=True)
    assert [result == UNANSWERED for result in model.requests[-1].results] == [True, False, False]
    assert [result == CUT_OFF for result in model.requests[-1].results] == [False, False, True]
    assert "/label.txt" in dev.client().threads.get(page.url.partition("#")[2])["values"]["files"]


def test_a_subagents_rejected_call_says_so(page, model, tmp_path):
    model.script(
        Call("task", description="Ship it"), Call("ship", folder=str(tmp_path)), "I can't.", "Not shipped."
    )
    send(page, "Have it shipped")
    page.locator(".question textarea").fill("Too soon")
    button(page, "Reject").click()
    expect_reply(page, "Not shipped.")
    expect_calls(page, "done", "rejected", reloaded=True)
    expect(page.locator(".tool .reason")).to_have_text("Reason: Too soon")


def test_a_subagents_approval_is_not_asked_again_once_its_call_was_stopped(page, model, tmp_path):
    model.script(Call("task", description="Ship it"), Call("ship", folder=str(tmp_path)))
    send(page, "Have it shipped")
    button(page, "Approve").click()
    eventually((tmp_path / "shipped").exists)
    button(page, "Stop").click()
    expect_calls(page, "stopped, may have run", reloaded=True)
    expect(page.locator(".question")).to_have_count(0)


def test_a_call_that_finished_beside_a_question_stays_done_when_that_is_passed_over(page, model):
    model.script([Call("ls", path="/"), Call("ask_size")], "As you like.")
    send(page, "Look, and ask")
    expect(page.locator(".question")).to_have_count(1)
    send(page, "Never mind")
    expect_reply(page, "As you like.")
    expect_calls(page, "done", "stopped, may have run", reloaded=True)


def test_a_reload_of_the_project_repeats_no_call_and_loses_no_answer(page, dev, model, tmp_path):
    model.script([Call("refund", order=str(n)) for n in range(2)])
    send(page, "Two refunds")
    button(page, "Approve").first.dblclick()
    page.get_by_label("Reason, if you reject").fill("Half a thought")
    page.locator("#prompt").fill("Half a message")

    other = page.context.new_page()
    other.goto(dev.url)
    model.script(Call("ship", folder=str(tmp_path)), "I will check.")
    send(other, "Ship slowly")
    button(other, "Approve").click()
    eventually((tmp_path / "shipped").exists)
    save_a_file(dev)
    expect_reply(other, "I will check.")
    expect_calls(other, "stopped, may have run", reloaded=True)
    assert (tmp_path / "shipped").read_text() == "x"

    for _ in range(2):
        expect(page.locator(".question").first).to_contain_text("You chose to approve")
        expect(page.get_by_label("Reason, if you reject")).to_have_value("Half a thought")
        expect(page.locator("#prompt")).to_have_value("Half a message")
        page.reload()
    button(page, "Change").click()
    expect(button(page, "Approve")).to_have_count(2)


def test_a_tool_gets_exactly_the_answer_that_was_typed(page, model):
    answers = {
        "3.10": "'3.10'",
        "12345678901234567890": "'12345678901234567890'",
        " two\nlines": "' two\\nlines'",
        "[9007199254740993, 1.0, true]": "[9007199254740993, 1.0, True]",
    }
    model.script([Call("ask_size") for _ in answers], Call("refund", order=9007199254740993))
    send(page, "Order frames")
    cards = page.locator(".question")
    cards.last.get_by_label("As JSON").check()
    cards.last.get_by_role("textbox").fill("[")
    button(cards.last, "Answer").click()
    expect(cards.last).to_contain_text("That isn't JSON")
    for index, typed in enumerate(answers):
        cards.nth(index).get_by_role("textbox").fill(typed)
        button(cards.nth(index), "Answer").click()
    expect(cards.locator("dd")).to_have_text("9007199254740993")
    assert set(page.locator(".tool pre").all_text_contents()) == {f"size {got}" for got in answers.values()}


@pytest.mark.parametrize("is_told", [True, False], ids=["another tab", "another browser"])
def test_a_second_answer_is_told_of_the_first(browser, page, model, is_told):
    model.script(Call("refund", order="A1"), "Refunded.")
    send(page, "Refund once")
    page.get_by_label("Reason, if you reject").fill("Never")
    with browser.new_context() as elsewhere:
        other = (page.context if is_told else elsewhere).new_page()
        other.goto(page.url)
        button(other, "Approve").click()
        expect_reply(other, "Refunded.")
    if not is_told:
        button(page, "Reject").click()
    expect(page.locator("#notice")).to_have_text("This was already approved elsewhere. Not sent: Never")
    expect(page.locator(".question")).to_have_count(0)
    expect_calls(page, "done")


def test_a_run_goes_on_when_its_thread_is_left(page, model, tmp_path):
    model.script("Hello.", Call("consult", folder=str(tmp_path)), "An aside", "Consulted.")
    send(page, "An earlier thread")
    expect_reply(page, "Hello.")
    button(page, "New thread").click()
    status, start = hold(page, "**/_mda/status"), hold(page, "**/runs/stream")  # as a reload holds them
    send(page, "Ask around")
    row(page, "An earlier thread").click()
    expect(page.locator("#slow")).to_contain_text("Reloading")
    status().continue_()
    start().continue_()
    expect(row(page, "Ask around")).to_contain_text("running")

    eventually((tmp_path / "consulted").exists)
    row(page, "Ask around").click()
    expect_calls(page, "running")
    row(page, "An earlier thread").click()
    (tmp_path / "go").touch()
    expect(row(page, "Ask around")).not_to_contain_text("running")


def test_a_run_with_another_clients_stream_modes_is_shown_as_it_goes(page, dev, model, tmp_path):
    client = dev.client()
    thread = client.threads.create()["thread_id"]
    consult = Call("consult", folder=str(tmp_path))
    model.script(Reply("One.", calls=[consult]), "An aside")
    model.script(Reply("Two.", calls=[Call("consult", folder=str(tmp_path / "again"))]), "An aside")
    (tmp_path / "again").mkdir()
    said = {"messages": [{"role": "user", "content": "Ask twice"}]}
    client.runs.create(thread, "shop", input=said, stream_mode=STREAM_MODES, stream_resumable=True)
    page.goto(f"{dev.url}#{thread}")
    expect_calls(page, "running")
    (tmp_path / "go").touch()
    expect_calls(page, "done", "running")
    eventually((tmp_path / "again/consulted").exists)
    button(page, "Stop").click()
    expect(page.locator(".ending")).to_have_text("Stopped.")
    expect(page.locator(".assistant")).to_have_text(["One.", "Two.", ""])


def test_a_model_that_a_tool_calls_is_not_the_agent_speaking(page, model, tmp_path):
    model.script(Call("consult", folder=str(tmp_path)), "An aside")
    send(page, "Ask another")
    eventually((tmp_path / "consulted").exists)
    button(page, "Stop").click()
    expect(page.locator(".ending")).to_have_text("Stopped.")
    expect(page.locator("#conversation")).not_to_contain_text("An aside")


def test_a_call_that_is_rejected_through_langchains_own_approvals_says_so(page, dev, model):
    model.script(Call("paint", colour="pink"), "Not painted.")
    send(page, "Paint it")
    page.get_by_label("Reason, if you reject").fill("Too loud")
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        button(page, "Reject").click()
    expect_reply(page, "Not painted.")
    expect_calls(page, "rejected", reloaded=True)
    expect(page.locator(".tool .reason")).to_have_text("Reason: Too loud")

    model.script(Call("paint", colour="grey"), "Nor that.")
    send(page, "Try another")
    expect_calls(page, "rejected", "waiting")
    elsewhere = {"resume": {"decisions": [{"type": "reject", "message": "Too dull"}]}}
    dev.client().runs.wait(page.url.partition("#")[2], "shop", command=elsewhere)
    page.reload()
    expect_calls(page, "rejected", "rejected")
    expect(page.locator(".tool .reason").last).to_have_text("Reason: Too dull")


def test_each_thread_and_caller_keeps_its_own_draft(page, model):
    prompt = page.locator("#prompt")
    model.script("Hello.")
    send(page, "A thread with a draft")
    expect_reply(page, "Hello.")
    prompt.fill("In the thread")
    button(page, "New thread").click()
    expect(prompt).to_have_value("")
    prompt.fill("In no\nthread ")
    call_as(page, "bo", "west")
    expect(prompt).to_have_value("")
    page.locator("#caller").click()
    button(page, "Developer").click()
    expect(prompt).to_have_value("In no\nthread ")
    row(page, "A thread with a draft").click()
    page.reload()
    expect(prompt).to_have_value("In the thread")


def test_threads_are_searched_renamed_and_listed_without_their_messages(page, dev):
    client = dev.client(headers={"x-mda-actor-id": "cy", "x-mda-tenant-id": "east"})
    messages = [{"role": "user", "content": "Oldest of all"}, {"role": "ai", "content": "sprocket " * 9000}]
    steps = [{"updates": [{"values": {"messages": messages}, "as_node": "__start__"}]}]
    oldest = client.threads.create(graph_id="shop", supersteps=steps)["thread_id"]
    for number in range(130):
        client.threads.create(metadata={"title": f"Order {number}"})
    page.goto(f"{dev.url}#{oldest}")
    expect(page.locator("#title")).to_have_text("Thread not found")
    call_as(page, "cy", "east")
    expect(page.locator("#title")).to_have_text("Oldest of all")
    expect(page.locator("#threads time")).to_have_count(40)
    button(page, "Show older").click()
    expect(row(page, "Order 89")).to_be_focused()
    page.reload()
    expect(page.locator("#threads li")).to_have_count(80)

    with page.expect_response(lambda response: "SPROCKET" in (response.request.post_data or "")) as answer:
        page.get_by_label("Search threads").fill("SPROCKET")
    assert len(answer.value.body()) < 500
    expect(page.locator("#threads li")).to_have_count(1)
    for key in ("ArrowDown", "Tab", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Gears\n")
    expect(page.locator("#title")).to_have_text("Gears")
    expect(button(page, "Rename Gears")).to_be_focused()
    assert client.threads.get(oldest)["metadata"]["title"] == "Gears"

    def as_an_older_server(route):
        body = route.request.post_data_json | {"query": ""}
        rows = route.fetch(post_data=body).json()
        route.fulfill(json=[each | {"title": None} for each in rows])

    page.route("**/threads/search", as_an_older_server)
    page.get_by_label("Search threads").fill("order 100")
    expect(page.locator("#threads a > span")).to_have_text(["Order 100"])
    page.unroute_all(behavior="ignoreErrors")


def test_an_address_that_names_no_thread_says_so(page, dev):
    for name in ("100%", str(uuid.uuid4())):
        page.goto("about:blank")
        page.goto(f"{dev.url}#{name}")
        expect(page.locator("#notice")).to_contain_text("There is no such thread")


def test_threads_and_memory_follow_the_caller(page, model):
    call_as(page, "ada", "north")
    model.script(Call("write_file", file_path="/memories/user/bikes.md", content="<b>tandem</b>"), "Noted.")
    send(page, "Remember my bike")
    expect(page.locator("#messages .assistant")).to_have_text("Noted.")
    page.get_by_role("button", name="Memory").click()
    expect(page.locator("#memory")).to_contain_text("<b>tandem</b>")
    page.keyboard.press("Escape")

    call_as(page, "ada", "south")
    expect(page.locator(".user")).to_have_count(0)
    page.get_by_role("button", name="Memory").click()
    expect(page.locator("#memory")).not_to_contain_text("Loading")
    expect(page.locator("#memory")).not_to_contain_text("tandem")
    page.keyboard.press("Escape")
    expect(page.get_by_text("No threads yet.")).to_be_visible()

    call_as(page, "ada", "north")
    page.get_by_role("link", name="Remember my bike").click()
    expect(page.locator("#messages .assistant")).to_have_text("Noted.")
    button(page, "New thread").click()
    row(page, "Remember my bike").hover()
    page.get_by_label("Delete Remember my bike").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("No threads yet.")).to_be_visible()
    page.go_back()
    expect(page).to_have_url(re.compile("/$"))
    expect(page.get_by_role("heading", name="Try shop")).to_be_visible()


def test_a_failed_run_says_why_for_good_and_can_be_tried_again(page, model):
    model.script(Failure(400, "The chain came off."), "Rolling.", Failure(400, "A flat."), "Mended.")
    send(page, "Ride")
    expect(page.locator("#failure")).to_contain_text("The chain came off.")
    live = page.locator("#failure p").text_content()
    page.reload()
    expect(page.locator("#failure p")).to_have_text(live)
    button(page, "Try again").click()
    expect_reply(page, "Rolling.")
    send(page, "Further")
    expect(page.locator("#failure")).to_contain_text("A flat.")
    send(page, "Mend it")
    expect_reply(page, "Mended.")
    page.reload()
    turns = ["Ride", "The chain came off.", "Rolling.", "Further", "A flat.", "Mend it", "Mended."]
    expect(page.locator("#messages > *")).to_contain_text(turns)
    expect(page.locator(".user")).to_have_count(3)


def test_a_message_stays_when_its_run_is_stopped_before_it_begins(page, dev):
    client = dev.client()
    thread = client.threads.create()["thread_id"]
    client.runs.create(
        thread, "shop", input={"messages": [{"role": "user", "content": "Later"}]}, after_seconds=999
    )
    page.goto(f"{dev.url}#{thread}")
    expect(page.locator(".user")).to_have_text("Later")
    button(page, "Stop").click()
    expect(page.locator("#messages > *")).to_have_text(
        ["Later", "Stopped. The agent never read this message."]
    )


def test_a_message_is_neither_lost_nor_sent_twice_whatever_the_network_does(page, model):
    prompt = page.locator("#prompt")
    page.context.set_offline(True)
    send(page, "Keep these words")
    expect(page.locator("#failure")).to_contain_text("Is it still running?")
    expect(prompt).to_have_value("Keep these words")
    page.context.set_offline(False)

    start = hold(page, "**/runs/stream")
    button(page, "Send").click()
    start()
    page.reload()
    expect(prompt).to_have_value("Keep these words")

    model.script("Got them.")
    start = hold(page, "**/runs/stream")
    button(page, "Send").click()
    start().fetch()  # the server takes it, and its answer is lost
    start().abort()
    expect_reply(page, "Got them.")
    expect(prompt).to_have_value("")
    expect(row(page, "Keep these words")).to_have_count(1)

    button(page, "New thread").click()
    page.context.set_offline(True)
    row(page, "Keep these words").click()
    expect(page.locator("#failure")).to_contain_text("The thread couldn't be loaded")
    page.context.set_offline(False)
    expect_reply(page, "Got them.")
    expect(page.locator("#failure")).to_be_hidden()


@pytest.fixture
def limits(dev):
    starts = dev.log().count("is ready")
    write(dev.root / "limits.py", LIMITS)
    dev.ready(starts + 1)
    yield
    (dev.root / "limits.py").unlink()
    dev.ready(starts + 2)


def test_a_limit_says_why_and_loses_no_message(limits, page, model):
    failure, prompt = page.locator("#failure"), page.locator("#prompt")
    call_as(page, "spender", "north")
    send(page, "x" * 2000)
    expect(failure).to_contain_text("the limit is 1,000")
    expect(prompt).to_have_value("x" * 2000)

    model.script(Call("ls", path="/"), Call("glob", pattern="*"), costly := "Where was I? " * 50)
    send(page, "Look everywhere")
    expect(failure).to_contain_text("This run reached its limit of 2 steps.")
    expect_calls(page, "done", "done", reloaded=True)
    expect(failure).to_contain_text("This run reached its limit of 2 steps.")
    send(page, "Go on")
    expect_reply(page, costly)
    expect(page.locator(".ending")).to_contain_text("limit of 2 steps")

    send(page, "Keep these words")
    expect(failure).to_have_text(re.compile(r"\$0\.01.*\sYou can try again at .*\d:\d\d", re.S))
    expect(prompt).to_have_value("Keep these words")
    expect(page.locator(".user")).to_have_count(2)


def test_model_output_stays_text_and_fits_a_narrow_window(page, model):
    hostile = '<img src=x onerror="alert(1)"> [a](javascript:alert(1)) ![b](http://127.0.0.1:9/pixel.png)'
    wide = f"{'w' * 300}\n\n```\n{'c' * 300}\n```\n{'|head' * 30}|\n{'|-' * 30}|"
    model.script(Reply(f"{hostile}\n\n{wide}", calls=[Call("refund", order="A1")]))
    page.set_viewport_size({"width": 390, "height": 640})
    send(page, "<i>Show</i> me")
    reply = page.locator("#messages .assistant")
    expect(reply).to_contain_text('<img src=x onerror="alert(1)"> [a](javascript:alert(1)) Image: b')
    expect(page.locator("#messages :is(img, i)")).to_have_count(0)
    assert page.locator("#conversation").evaluate("area => area.scrollWidth <= area.clientWidth")
    expect(button(page, "Approve")).to_be_visible()
    button(page, "Threads").click()
    row(page, "<i>Show</i> me").focus()
    assert page.evaluate(SMALL_TARGETS) == []
    page.keyboard.press("Escape")
    expect(button(page, "Threads")).to_be_focused()


def test_markdown_is_drawn_as_models_write_it(page):
    link = '<a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer">{1}</a>'.format
    address = "https://example.test/a_(b)"
    for text, html in {
        "# Title\r\n\r\n---": "<h2>Title</h2><hr>",
        "*a* **b** ***c*** ~~d~~ `*e*`": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> "
        "<del>d</del> <code>*e*</code></p>",
        "**a *b***, *a **b** c*": "<p><strong>a <em>b</em></strong>, <em>a <strong>b</strong> c</em></p>",
        "2 * 3 * 4, my_var_name, \\*x\\*, **open": "<p>2 * 3 * 4, my_var_name, *x*, **open</p>",
        f"[`a`]({address})": f"<p>{link(address, '<code>a</code>')}</p>",
        f"({address}).": f"<p>({link(address, address)}).</p>",
        "3. a\n   - b\n\n4. c\n\nd": '<ol start="3"><li><p>a</p><ul><li>b</li></ul></li>'
        "<li><p>c</p></li></ol><p>d</p>",
        "Title\n=====\n- [x] a &amp; b": "<h2>Title</h2><ul><li>☑ a &amp; b</li></ul>",
        f"[a][b]\n\n[b]: {address}": f"<p>{link(address, 'a')}</p>",
        "**a `**` b** &#x202e;": "<p><strong>a <code>**</code> b</strong> \\u202e</p>",
        "见https://a.test/b然后": f"<p>见{link('https://a.test/b', 'https://a.test/b')}然后</p>",
        "main.py, [a](src/a.py)": '<p>main.py, <span>a<span class="hint"> (src/a.py)</span></span></p>',
        "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    }.items():
        assert page.evaluate(RENDER, text) == html
    assert "<code># not\n  closed</code>" in page.evaluate(RENDER, "- a\n  ```py\n  # not\n    closed")
    assert "<code>*a*</code></pre>" in page.evaluate(RENDER, "    *a*")
    assert '<td class="right">a|b</td>' in page.evaluate(RENDER, "x | y\n--|--:\n1 | a\\|b")


def test_the_markdown_library_is_the_release_that_its_licence_names(page):
    code = page.request.get(f"{page.url}_mda/markdown-it.js").body()
    licence = files("benthic.host") / "chat_page/markdown-it.LICENSE.txt"
    assert hashlib.sha256(code).hexdigest() in licence.read_text(encoding="utf-8")


def test_no_mix_of_marks_makes_anything_active_or_loses_a_word(page):
    marks = [
        *"*_`~[]()<>|#-\\!\n \t",
        "```",
        "\n\n",
        "\n- ",
        "\n1. ",
        "\n> ",
        "\n|-|\n",
        "<script>",
        " word ",
    ]
    marks += ["[a](javascript:b)", "[a](data:text/html,b)", "![a](https://example.test/)", "<javascript:a>"]
    rng = random.Random(1)
    texts = ["".join(rng.choices(marks, k=rng.randrange(60))) for _ in range(500)]
    whole, streamed = (
        page.evaluate(f"texts => Promise.all(texts.map({f}))", texts) for f in (RENDER, STREAM)
    )
    assert streamed == whole
    texts += [mark * 20_000 for mark in ("> ", "- ", "*a ", "[", "`a``", "_a", "[a](")]
    for text, html in zip(
        texts, page.evaluate(f"texts => Promise.all(texts.map({RENDER}))", texts), strict=True
    ):
        assert "<script" not in html, text
        assert "<img" not in html, text
        assert html.count('href="') == html.count('href="https:'), text
        assert html.count("word") == text.count("word"), text


def test_a_build_error_shows_until_it_is_fixed(page, dev):
    starts = dev.log().count("is ready")
    write(dev.root / "agent.py", "\ndef broken(:\n")
    expect(page.locator("#banner")).to_contain_text("agent.py:2: SyntaxError")
    write(dev.root / "agent.py", AGENT)
    dev.ready(starts + 1)
    expect(page.locator("#banner")).to_be_hidden()
