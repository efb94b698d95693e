"""The chat page in Chromium, as a real host serves it."""

import shutil

import pytest
from playwright.sync_api import expect

from support.hosted_shop import shop
from support.hosting import run_mda

pytestmark = [
    pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("uv")), reason="needs chromium and uv"),
    pytest.mark.timeout(600),
]
expect.set_options(timeout=15_000)


def test_the_tab_is_cleared_when_the_session_ends(browser, host, model, tmp_path):
    address = host.mda("deploy", shop(tmp_path / "counter", model, "one")).split()[-1]
    key = host.new_key()
    with browser.new_context() as context:
        page = context.new_page()

        def sign_in():
            page.get_by_label("Workspace key").fill(key)
            page.keyboard.press("Enter")

        def expect_cleared():
            expect(page.get_by_label("Workspace key")).to_be_visible()
            assert "A private matter" not in page.content()

        page.goto(f"{address}/chat/")
        sign_in()
        page.get_by_label("Message").fill("A private matter")
        page.get_by_label("Send").click()
        expect(page.locator("#messages")).to_contain_text("instructions-one", timeout=60_000)
        page.get_by_label("Message").fill("Half a message")

        dashboard = context.new_page()
        dashboard.goto(address)
        dashboard.get_by_role("button", name="Sign out").click()
        expect_cleared()
        sign_in()
        expect(page.locator(".user")).to_have_text("A private matter")
        expect(page.get_by_label("Message")).to_have_value("Half a message")
        run_mda("host", "keys", "revoke", key, *host.place, home=host.home)
        expect_cleared()
