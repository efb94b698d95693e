"""The dashboard in Chromium, on a real host with real revisions."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect

from support.dashboard import (
    MARKS,
    MARKUP,
    PHONE,
    address_of,
    check_on_a_phone,
    enter,
    sign_in,
    tab,
    watched_page,
)
from support.hosted_shop import ask, order, shop
from support.hosting import Host, run_mda
from support.waiting import eventually

pytestmark = MARKS
ADA = {"x-mda-ingress-secret": "of-the-backend", "x-mda-actor-id": "ada"}
BROKEN = {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["no-such-package"]\n'}
IDENTITY = """from managed_deepagents import define_identity
identity = define_identity.preset("private-assistant")
print("MARKUP")
""".replace("MARKUP", MARKUP)


@pytest.fixture(scope="module")
def address(host, model, tmp_path_factory):
    """What `mda deploy` printed last. Only the second revision has org memory."""
    root = tmp_path_factory.mktemp("dashboard") / "desk"
    for version in ("one", "two"):
        files = {"identity.py": IDENTITY, "skills/notes.txt": MARKUP}
        shop(root, model, version, files, MDA_INGRESS_SECRET="of-the-backend")
        if version == "one":
            shutil.rmtree(root / "org-memory")
        output = host.mda("deploy", root)
    return output.split()[-1]


@pytest.fixture
def page(browser, address):
    with watched_page(browser) as page:
        page.goto(address)
        yield page


def test_nothing_shows_without_a_key_of_the_workspace(host, page, address):
    data = f"/o/api/v2/deployments/{address.rpartition('/')[2]}"
    for path in (address, data, f"{data}/context", f"{address}/chat/", f"{address}/chat/memories"):
        assert host.caller(None).get(path).status_code == 401
    check_on_a_phone(page)
    sign_in(page, "mda_guess")
    expect(page.get_by_role("alert")).to_contain_text("not a key of this host")

    key = host.new_key("--tenant-id", "rival")
    sign_in(page, key)
    expect(page.get_by_role("alert")).to_contain_text("no such deployment")
    assert page.request.get(f"{address}/chat/memories").status == 404
    page.get_by_role("link", name="Benthic").click()
    expect(page.get_by_text("Nothing is deployed in this workspace")).to_be_visible()
    run_mda("host", "keys", "revoke", key, *host.place, home=host.home)
    expect(page.get_by_label("Workspace key")).to_be_visible()


def test_a_session_serves_only_the_dashboard_and_ends_on_sign_out(host, page, address):
    sign_in(page, host.key)
    expect(page.get_by_role("heading", name="desk")).to_be_visible()
    [cookie] = page.context.cookies()
    assert cookie["httpOnly"] and host.key not in cookie["value"]
    thief, session = host.caller(None), {"cookie": f"{cookie['name']}={cookie['value']}"}
    assert thief.get("/v2/deployments", headers=session).status_code == 401
    assert thief.get("/o/api/v2/deployments", headers=session).status_code == 200
    from_another_port = session | {"origin": "http://127.0.0.1:1"}
    assert thief.post(f"{address}/chat/threads", json={}, headers=from_another_port).status_code == 403
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Workspace key")).to_be_visible()
    assert thief.get("/o/api/v2/deployments", headers=session).status_code == 401


def test_it_shows_a_deployment_chats_with_it_and_rolls_it_back(host, page):
    notes = {"files": {"org-memory/by-people.md": {"content": "Written in the hub."}}}
    host.http.post("/platform/hub/repos/-/desk/directories/commits", json=notes).raise_for_status()
    sign_in(page, host.key)
    expect(page.get_by_role("row").filter(has_text="report_two")).to_contain_text("Jan 1")
    expect(page.locator("body")).not_to_contain_text("of-the-backend")

    page.get_by_role("link", name="Open chat").click()
    expect(page.get_by_role("heading", name="Try shop")).to_be_visible()
    page.get_by_label("Message").fill("Hello")
    page.keyboard.press("Enter")
    expect(page.locator("#messages")).to_contain_text("instructions-two skill-two")
    page.get_by_role("link", name="Dashboard").click()
    expect(page.get_by_role("row").filter(has_text="mda:local-dev")).to_contain_text("success")

    page.get_by_role("link", name="context").click()
    expect(page.locator(".text")).to_have_text("You follow instructions-two.")
    page.get_by_role("link", name="skills/notes.txt").click()
    expect(page.locator(".text")).to_have_text(MARKUP)

    page.get_by_role("link", name="revisions").click()
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Revision 1").click()
    expect(page.get_by_role("log")).to_contain_text("Revision 2 has taken over")
    page.get_by_role("link", name="Build log").click()
    expect(page.get_by_role("log")).to_contain_text("+ benthic==")
    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_text("go live as a new revision")).to_contain_text("org memory")
    check_on_a_phone(page)
    page.get_by_role("button", name="Roll back", exact=True).click()
    restored = page.get_by_label("Revisions").get_by_role("link", name="Revision 3")
    expect(restored).to_contain_text("live", timeout=120_000)
    assert ask(host.agent("desk", api_key=None, headers=ADA)) == "instructions-one skill-one"
    files = host.http.get("/agents/desk/memories", headers=ADA).json()["files"]
    assert [path for path in files if "/org/" in path] == ["/memories/org/by-people.md"]
    tab(page, "Context").click()
    expect(page.get_by_label("Files").get_by_role("link", name="org-memory")).to_have_text(
        [re.compile("by-people")]
    )


@pytest.mark.parametrize("ending", ["sign-out", "revocation"])
def test_a_sessions_streams_end_with_it_and_its_chat_page_is_told(host, page, address, ending):
    key = host.new_key()
    enter(page, address, key)
    [cookie] = page.context.cookies()
    session = {"cookie": f"{cookie['name']}={cookie['value']}"}
    with httpx.Client(base_url=f"{address}/chat/", headers=session, timeout=60, trust_env=False) as chat:
        thread, gate = (
            chat.post("threads", json={}).json()["thread_id"],
            host.folder("desk") / "home" / ending,
        )
        body = {"assistant_id": "shop", "input": order("look", wait_for=str(gate))}
        with chat.stream("POST", f"threads/{thread}/runs/stream", json=body) as stream:
            eventually(gate.with_suffix(".waiting").exists, 60)
            if ending == "sign-out":
                page.get_by_role("button", name="Sign out").click()
            else:
                run_mda("host", "keys", "revoke", key, *host.place, home=host.home)
            with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
                stream.read()
        gate.touch()
        assert [chat.get(path).status_code for path in ("_mda/status", f"threads/{thread}")] == [401, 401]
    expect(page.get_by_label("Workspace key")).to_be_visible()


def test_two_hosts_on_one_machine_keep_their_sessions_apart(host, page, address, tmp_path):
    enter(page, address, host.key)
    with Host(tmp_path) as other:
        enter(page, other.url, other.key)
        assert [page.request.get(f"{each.url}/o/api/settings").status for each in (host, other)] == [200, 200]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Workspace key")).to_be_visible()
        assert [page.request.get(f"{each.url}/o/api/settings").status for each in (host, other)] == [200, 401]


def test_every_address_shows_what_it_names_or_says_that_there_is_none(host, page, address):
    page.set_viewport_size(PHONE)
    enter(page, f"{address}#revisions/1", host.key)
    expect(page.locator(".pane").get_by_role("heading")).to_have_text("Revision 1")
    expect(page.get_by_role("log")).to_contain_text("Revision 1 is live")
    check_on_a_phone(page)
    for wrong, said in {
        "revisions/99": "Revision 99 was not found",
        "context/100%": "The file 100% was not found",
        "runs/100%": "not found",
        "runs?since=never": "since",
        "logs?run=xyz": "must be a run's id",
        "%?range=%": "Spend by model",
    }.items():
        page.goto(f"{address}#{wrong}")
        expect(page.locator("#content")).to_contain_text(said)
        expect(page.get_by_role("log").locator("p:visible")).to_have_count(0)
    page.goto(f"{address}#context/skills/notes.txt")
    expect(page.locator(".text")).to_have_text(MARKUP)
    check_on_a_phone(page)
    page.goto(f"{address}/nowhere")
    expect(page.get_by_role("heading", name="desk")).to_be_visible()
    for short in ("/o/default", "/o/default/host/deployments/"):
        page.goto(host.url + short)
        expect(page.get_by_role("heading", name="Deployments")).to_be_visible()


def test_the_keyboards_focus_stays_where_it_was(host, page, address):
    enter(page, address, host.key)
    for name, shown in (("Context", "instructions.md"), ("Revisions", "Agent log")):
        tab(page, name).press("Enter")
        expect(page.locator("#content")).to_contain_text(shown)
        expect(tab(page, name)).to_be_focused()
    for name in ("Revision 1", "Build log"):
        choice = page.get_by_role("link", name=name)
        choice.press("Enter")
        expect(choice).to_have_attribute("aria-current", "page")
        expect(choice).to_be_focused()


def test_a_request_that_never_answers_holds_nothing_else_up(host, page, address):
    # The page's patience runs out only when the test says so.
    page.add_init_script("""
        AbortSignal.timeout = () => {
            const patience = new AbortController();
            addEventListener("late", () => patience.abort());
            return patience.signal;
        };""")
    enter(page, f"{address}#revisions", host.key)
    expect(page.get_by_role("log")).to_contain_text("is live")
    stuck = re.compile(r"/(activity|deployments/[\w-]+)$")
    page.route(stuck, lambda route: None)
    with page.expect_request("**/activity"):
        tab(page, "Overview").click()
    expect(page.get_by_role("heading", name="Spend by model")).to_be_visible()
    tab(page, "Context").click()
    expect(page.locator(".text")).to_contain_text("You follow")

    with page.expect_request("**/activity"):
        tab(page, "Overview").click()
    page.evaluate("dispatchEvent(new Event('late'))")
    expect(page.get_by_role("alert")).to_contain_text("has not answered")
    page.unroute(stuck)
    page.evaluate("dispatchEvent(new Event('late'))")
    expect(page.get_by_role("table", name="Schedules")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_schedule_that_has_ended_is_not_called_paused(host, page, address):
    for cron in (
        {"schedule": "1 1 1 1 *", "enabled": False},
        {"schedule": "2 2 2 2 *", "end_time": "2020-01-01T00:00:00Z"},
    ):
        host.http.post(
            "/agents/desk/runs/crons", json=cron | {"assistant_id": "shop"}, headers=ADA
        ).raise_for_status()
    enter(page, address, host.key)
    for schedule, state in (("1 1 1 1 *", "paused"), ("2 2 2 2 *", "ended")):
        expect(page.get_by_role("row").filter(has_text=schedule).get_by_role("cell").last).to_have_text(state)
    check_on_a_phone(page)


def test_a_failed_deploy_and_a_deleted_deployment_say_so(host, model, page, address, tmp_path):
    root = shop(tmp_path / "broken", model, "one", BROKEN)
    for name in ("desk", "never"):
        host.mda("deploy", root, "--name", name, code=1)
    enter(page, host.url, host.key)
    expect(page.get_by_role("row").filter(has_text="never")).to_contain_text("build failed")
    failure = page.get_by_role("row").filter(has_text="desk").get_by_role("link", name="build failed")
    expect(failure).to_be_visible()
    check_on_a_phone(page)
    failure.click()
    expect(page.get_by_role("log")).to_contain_text("no-such-package")

    page.goto(f"{address_of(host, 'never')}#overview")
    expect(page.get_by_text("No revision is live, so nothing is scheduled")).to_be_visible()
    host.mda("delete", "never", "--yes")
    expect(page.get_by_role("alert")).to_contain_text("has been deleted")
    expect(page.locator(".badge")).to_have_text(["deleted"])
