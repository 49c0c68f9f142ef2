"""The review in the report, in a real browser."""

import shutil
from pathlib import Path

import pytest
from colours import paint, predictions, settings
from playwright.sync_api import expect, sync_playwright
from support import command, read_csv, result

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, surprises = browser.new_page(), []
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith("http") and surprises.append(r.url))
        yield page
        browser.close()
    assert not surprises


def adapt_and_open(page, folder, *more):
    command("adapt", "source", "target", f"run_dir={folder}", *settings(), *more)
    page.goto(Path(folder, "report.html").absolute().as_uri())


def download(page):
    with page.expect_download() as waiting:
        page.get_by_role("button", name="Download review.csv").press("Enter")
    waiting.value.save_as("downloaded.csv")
    return {Path(r["path"]).name: r["label"] for r in read_csv("downloaded.csv") if r["label"]}


def yellow_classes(folder):
    return {label for name, (label, _) in predictions(folder).items() if "yellow" in name}


def test_adapt_correct_download_and_adapt_again(page):
    paint("source")
    paint("target", ["red", "green", "blue", "yellow"], tint=15)
    adapt_and_open(page, "first")
    assert "blue" not in yellow_classes("first")
    cards = page.locator(".card[data-path$='.png']")
    cards.first.focus()
    page.keyboard.press("Enter")
    expect(cards.nth(1)).to_be_focused()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Backspace")
    expect(page.get_by_role("status")).to_have_text("0 of 48 answered")
    for number in range(3):
        page.get_by_role("group", name=f"yellow0{number}.png").press("1")
    page.get_by_role("group", name="yellow03.png").get_by_role("combobox").select_option("blue")
    page.get_by_role("group", name="red00.png").get_by_role("button").click()
    page.reload()
    given = {f"yellow0{number}.png": "blue" for number in range(4)} | {"red00.png": "red"}
    assert download(page) == given

    adapt_and_open(page, "second", "dataset.target_labelled=downloaded.csv")
    assert yellow_classes("second") == {"blue"}
    assert download(page) == given


def test_names_stay_text_on_their_way_round(page):
    paint("source")
    paint("target", ["red", "green", "blue", "white"], tint=15)
    formula, markup = '=1+1,"x"', "<img src=x onerror=alert(1)>"
    Path("source/red").rename(Path("source", formula))
    Path("target/red/red00.png").rename(f"target/red/{markup}.png")
    adapt_and_open(page, "first", "dataset.unknown=true")
    page.get_by_role("group", name=f"{markup}.png").get_by_role("combobox").select_option(formula)
    new_class = page.get_by_role("group", name="white00.png").get_by_role("textbox")
    new_class.fill("</script>snow")
    new_class.press("Enter")
    assert download(page) == {f"{markup}.png": f"'{formula}", "white00.png": "</script>snow"}
    adapt_and_open(page, "second", "dataset.unknown=true", "dataset.target_labelled=downloaded.csv")
    assert result("second")["classes"] == [formula, "blue", "green", "</script>snow", "unknown"]
    expect(page.get_by_role("rowheader", name="</script>snow")).to_be_visible()
