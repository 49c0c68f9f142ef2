"""A real browser, and what a user does in the page."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from colours import settings
from playwright.sync_api import expect, sync_playwright
from support import command, read_csv

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tab(browser):
    """Opens an address, or a run's report, in another tab of one browser."""
    context, surprises = browser.new_context(), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: surprises.append(error.error))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    outside = re.compile(r"https?://(?!127\.0\.0\.1:)")
    context.on("request", lambda sent: outside.match(sent.url) and surprises.append(sent.url))

    def opened(place):
        is_served = str(place).startswith("http")
        page = context.new_page()
        page.goto(place if is_served else Path(place, "report.html").absolute().as_uri())
        return page

    yield opened
    context.close()
    assert not surprises


def adapt(folder, *more):
    return command("adapt", "source", "target", f"run_dir={folder}", *settings(), *more)


def asked(page):
    return page.locator("main .question figcaption").inner_text()


def answer(page, typed=None):
    """From the keyboard, by default with the colour in the file's name. Returns that name."""
    name = asked(page)
    page.keyboard.type(name[:-6] if typed is None else typed)
    page.keyboard.press("Enter")
    expect(page.locator("main .question figcaption", has_text=name)).to_have_count(0)
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    return name


def correct(page, found, choice):
    """Give a class to every image with `found` in its name."""
    page.get_by_role("link", name="All images").first.click()
    page.get_by_role("searchbox").fill(found)
    page.get_by_role("button", name="Select those shown").click()
    page.get_by_role("button", name=re.compile("^Give")).click()
    page.get_by_role("textbox", name="Class").fill(choice)
    page.locator("dialog .choice").first.click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.wait_for_function("() => !history.state?.isDialog")


def follow_the_page(page, step):
    """Download the answers and run the command beside them. Returns the answers and the output."""
    page.get_by_role("link", name=step).click()
    with page.expect_download() as waiting:
        page.get_by_role("button", name="Download").click()
    waiting.value.save_as(file := waiting.value.suggested_filename)
    assert Path(file).read_bytes().startswith(b"\xef\xbb\xbf")
    out = command(*shlex.split(page.locator("dialog pre").inner_text())[1:]).out
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("() => !history.state?.isDialog")
    return {Path(row["path"]).name: row["label"] for row in read_csv(file)}, out
