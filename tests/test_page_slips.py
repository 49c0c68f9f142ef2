"""The slips of a tired person, in a real browser."""

import json
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from browsing import adapt, answer, asked, browser, correct, follow_the_page, needs_chromium, tab  # noqa: F401
from colours import paint
from pages import serving
from PIL import Image
from playwright.sync_api import expect
from support import read_csv

from uda import UdaError
from uda.data.labels.answers import spell

pytestmark = needs_chromium
SCREENS = (390, 664), (640, 400), (1280, 800)
ALL_IN_VIEW = """() => {
  const seen = (element) => {
    const { left, top, width, height, bottom } = element.getBoundingClientRect();
    const hit = document.elementFromPoint(left + width / 2, top + height / 2);
    return top >= 0 && bottom <= innerHeight && height > 30 && element.contains(hit);
  };
  const isWhole = (choice) => {
    const range = document.createRange();
    range.selectNode(choice.firstChild);
    return range.getClientRects().length <= choice.firstChild.data.split(" ").length;
  };
  const parts = ["main .question .picture", ".choice.active", ".next button:last-child"];
  const areWhole = [...document.querySelectorAll(".choice")].every(isWhole);
  return [...parts.map((part) => seen(document.querySelector(part))), areWhole];
}"""


@pytest.fixture
def run():
    paint("source"), paint("target", tint=15)
    adapt("run")
    return "run"


def many_classes(count):
    rng = np.random.default_rng(0)
    for number, colour in enumerate(rng.integers(20, 235, (count, 3))):
        for domain in ("source", "target"):
            (folder := Path(domain, f"desktop_computer_{number}")).mkdir(parents=True)
            for copy in range(3 if count < 100 else 1):
                pixels = (colour + rng.normal(0, 6, (12, 12, 3))).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}_{copy}.png")
    adapt("run")


def click(page, name):
    page.get_by_role("button", name=name).click()


@pytest.mark.parametrize("count", [3, 13, 200])
def test_image_guess_and_next_step_are_in_view_and_every_class_can_be_clicked(tab, count):
    many_classes(count)
    page = tab("run")
    expect(page.locator(".choice")).to_have_count(count + 1)
    page.locator(".choice").nth(count - 1).click()
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("dispatchEvent(new Event('resize'))")
        page.screenshot(path=f"{count}-{width}.png")
        assert page.evaluate(ALL_IN_VIEW) == [True] * 4, (width, height)
    if count > 3:
        page.locator(".choices").evaluate("list => { list.scrollTop = 150; list.onscroll(); }")
        assert page.evaluate(ALL_IN_VIEW)[1]
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("2 answers")
        assert page.locator(".choices").evaluate("list => list.scrollTop") == 150


def test_a_double_click_ticks_a_search_and_back(tab, run):
    page = tab(run)
    page.locator(".choice", has_text="red").dblclick()
    expect(page.get_by_role("status")).to_have_text("1 answer")
    page.get_by_role("link", name="All images").click()
    page.keyboard.press("Control+z")
    expect(page.get_by_role("alert")).to_contain_text("Took back your answer for")
    expect(page.locator("main")).not_to_contain_text("doubtful")
    page.get_by_role("region", name="blue").get_by_role("button", name="whole class").click()
    click(page, "Select those shown")
    for text in ("red03.png ", str(Path("target/red/red03.png").absolute())):
        page.get_by_role("searchbox").fill(text)
        expect(page.locator(".tile")).to_have_count(1)
    expect(page.get_by_role("button", name="Give")).to_have_count(0)
    click(page, "Select those shown"), click(page, "Give 1 image")
    expect(page.locator("dialog .tile")).to_have_text("Now red")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    correct(page, "red03", "green")
    page.get_by_role("searchbox").fill("")
    page.go_back()
    expect(page.get_by_role("region", name="green").locator("h2")).to_contain_text("13 images")


def test_a_slip_in_the_check_is_mended_before_any_prediction_is_shown(tab):
    paint("source"), paint("target", count=2, tint=15)
    adapt("run")
    with serving("run") as address:
        page = tab(address + "#check")
        click(page, "6 images")
        slipped = answer(page, "none")
        page.reload()
        expect(page.locator(".tile", has_text=slipped)).to_contain_text("None of these")
        [answer(page) for _ in range(5)]
        expect(page.locator("main")).not_to_contain_text("agreed")
        click(page, f"Enlarge {slipped}")
        page.locator("dialog .choice", has_text=slipped[:-6]).click()
        click(page, "Show the result")
        expect(page.locator("main")).to_contain_text("agreed on 6 of 6")
        expect(page.locator(".next pre")).to_be_in_viewport()
        expect(page.locator("main")).not_to_contain_text("Click one to correct it")


def test_learning_goes_on_after_an_undo_a_failed_save_and_a_restart(tab, run):
    with serving(run) as address:
        page = tab(address)
        tenth = [answer(page) for _ in range(10)][-1]
        expect(page.locator("main")).to_contain_text("learnt from 10 answers")
        click(page, "Undo")
        expect(page.locator("main .question figcaption")).to_have_text(tenth)
        Path("runs").write_text("in the way")
        click(page, "Save the model")
        expect(page.locator("#notice.error")).to_be_visible()
        Path("runs").unlink()
        click(page, "Learn from my answers now")
        expect(page.locator("main")).to_contain_text("learnt from 9 answers")
        correct(page, "red11", "white")
    with serving(run, f"port={address.split(':')[2].split('/')[0]}") as again:
        page.reload()
        expect(page.locator("body")).to_contain_text("from an earlier `uda review`")
        page = tab(again)
        expect(page.locator("main")).to_contain_text(re.compile("learnt from (9|10) answers"))
        expect(page.get_by_role("status")).to_contain_text("learns after 10 more")
        click(page, "Save the model")
        expect(page.locator("main")).to_contain_text(re.compile("“run”, .* the new class white"))
    (saved,) = Path("runs").iterdir()
    expect(page).to_have_title(re.compile(saved.name))
    page = tab(saved)
    expect(page.locator("header")).to_contain_text(saved.name)
    expect(page.locator("main details")).to_contain_text("red → white")


def test_a_reload_neither_starts_learning_nor_leaves_an_old_result_up(tab, run):
    with serving(run) as address:
        page = tab(address)
        answer(page), page.reload(), answer(page)
        expect(page.get_by_role("status")).to_have_text("2 answers · it learns after 8 more")
        click(page, "Save the model"), page.wait_for_timeout(100), page.reload()
        expect(page.locator("header")).not_to_contain_text("“run”")
        page.get_by_role("link", name="2. Check").click(), click(page, "all there are")
        answer(page), page.reload()
        expect(page.locator("header .accuracy")).to_be_visible()
        answer(page)
        expect(page.locator("header .accuracy")).to_be_hidden()


def test_the_static_page_takes_only_what_its_command_takes(tab):
    paint("source"), paint("target", tint=15)
    Path("source/blue").rename("source/house"), Path("source/green").rename("source/mug")
    shutil.copy("target/red/red00.png", "target/red/twin.png")
    Image.new("RGB", (900, 900), "red").save("target/red/large.png")
    adapt("run"), adapt("same")
    page = tab("run")
    for name in ("mugs", "none", "mouse", "N/A", "7", "3.0", "[1]", "gum", "computer mouse"):
        page.get_by_role("textbox").fill(name)
        expect(page.get_by_role("button", name="Add the class")).to_have_count(int(" " in name))
    with pytest.raises(UdaError):
        spell("mouse", ["house"], may_add=True)
    correct(page, "red00", "mug"), correct(page, "twin", "computer mouse")
    page.get_by_role("searchbox").fill("large"), click(page, "Enlarge large")
    assert (
        page.locator("dialog figure img").evaluate("i => i.decode().then(() => i.naturalWidth)")
        == 288
    )
    click(page, "Close")
    page.wait_for_function("() => !history.state?.isDialog")
    assert set(follow_the_page(page, "1. Teach")[0].values()) == {"computer mouse"}
    expect(tab("same").get_by_role("status")).to_have_text("0 answers")


def test_answers_that_the_browser_cannot_store_outlast_a_change_of_focus(tab, run):
    page = tab(run)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    answer(page)
    expect(page.get_by_role("alert")).to_contain_text("cannot keep your answers")
    page.evaluate("dispatchEvent(new Event('focus'))")
    assert len(follow_the_page(page, "1. Teach")[0]) == 1


@pytest.mark.skipif(not shutil.which("firefox-esr"), reason="no firefox-esr on PATH")
def test_firefox_keeps_and_downloads_the_answers_of_a_file(run, tmp_path):
    """Through Marionette, since Playwright drives only its own build of Firefox."""
    with socket.socket() as probe:
        port = probe.bind(("127.0.0.1", 0)) or probe.getsockname()[1]
    wanted = {
        "marionette.port": port,
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
    }
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(
        "".join(f"user_pref({k!r}, {v!r});\n" for k, v in wanted.items())
    )
    firefox = subprocess.Popen(
        ["firefox-esr", "--headless", "--marionette", "--offline", "--profile", profile]
    )

    def soon(find):
        return next(found for _ in range(600) if (found := find()) or time.sleep(0.1))

    def receive():
        size = int(b"".join(iter(lambda: stream.read(1), b":")))
        return json.loads(stream.read(size))

    def send(command, **details):
        message = json.dumps([0, 1, f"WebDriver:{command}", details]).encode()
        connection.sendall(b"%d:%s" % (len(message), message))
        *_, error, reply = receive()
        assert not error, error
        return reply.get("value")

    def press(selector):
        (element,) = send("FindElement", using="css selector", value=selector).values()
        send("ElementClick", id=element)

    try:
        connection = soon(
            lambda: (own := socket.socket()).connect_ex(("127.0.0.1", port)) == 0 and own
        )
        connection.settimeout(120)
        stream = connection.makefile("rb")
        receive(), send("NewSession")
        send("Navigate", url=Path(run, "report.html").absolute().as_uri())
        press(".choice.active"), send("Refresh"), press(".next .primary")
        file = soon(lambda: [one for one in tmp_path.glob("answers-*.csv") if one.stat().st_size])[
            0
        ]
    finally:
        firefox.terminate()
        firefox.wait(60)
    ((row,), first) = read_csv(file), read_csv("run/review.csv")[0]
    assert first["path"].endswith(row["path"]) and row["label"] == first["prediction"]
