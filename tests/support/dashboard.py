"""Drives the dashboard in Chromium, and checks what every view of it must get right."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

MARKS = [
    pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("uv")), reason="needs chromium and uv"),
    pytest.mark.timeout(600),
]
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 800}
expect.set_options(timeout=30_000)

# A link inside a line of text may be of any size.
_SMALL_TARGETS = """() => [...document.querySelectorAll("a, button, input, select, summary, [role=slider]")]
    .filter((each) => each.checkVisibility() && !each.closest("[role=log], .empty"))
    .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44).map((each) => each.outerHTML)"""
_TOO_WIDE = """() => [...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && !each.closest("thead"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML)"""
_FAINT_TEXT = """() => {
    const numbers = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (value) => value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const behind = (element) => {
        const colour = numbers(getComputedStyle(element).backgroundColor);
        return colour.length === 3 ? colour : behind(element.parentElement);
    };
    const ratio = (each) => light(numbers(getComputedStyle(each).color)) / light(behind(each));
    const hasText = (each) => [...each.childNodes].some((node) => node.data?.trim());
    return [...document.querySelectorAll("body *")].filter((each) => each.checkVisibility() && hasText(each))
        .filter((each) => Math.max(ratio(each), 1 / ratio(each)) < 4.5).map((each) => each.outerHTML);
}"""


@contextmanager
def watched_page(browser):
    """No script may fail in it, and nothing may break the page's policy."""
    with browser.new_context(locale="en-US", timezone_id="UTC") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert faults == []


def sign_in(page, key):
    page.get_by_label("Workspace key").fill(key)
    page.keyboard.press("Enter")


def enter(page, address, key):
    page.goto(address)
    sign_in(page, key)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def address_of(host, name):
    return f"{host.url}/o/default/host/deployments/{host.deployment(name)['id']}"


def tab(page, name):
    return page.get_by_label("Sections").get_by_role("link", name=name)


def check_on_a_phone(page):
    usual = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate(_TOO_WIDE) == [] and page.evaluate(_SMALL_TARGETS) == []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_FAINT_TEXT) == []
    page.set_viewport_size(usual)
