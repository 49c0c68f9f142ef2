"""The page in a real browser: served by `uda review`, and as report.html."""

import json
import re
from pathlib import Path

from browsing import adapt, answer, asked, browser, correct, follow_the_page, needs_chromium, tab  # noqa: F401
from colours import paint, predictions, write_table
from pages import page_data, serving
from playwright.sync_api import expect
from support import assert_same_run, command, read_csv, result

pytestmark = needs_chromium


def folder_in(out):
    return Path(re.search("files: (.*)", out)[1])


def classes_of(folder, colour):
    return {label for name, (label, _) in predictions(folder).items() if colour in name}


def test_from_a_first_run_with_a_new_class_to_an_audited_model(tab):
    paint("source")
    paint("target", ["red", "green", "blue", "white"], count=23, tint=15)
    assert "\n  uda review first\n" in adapt("first").out
    with serving("first") as address:
        page, stale = tab(address), tab(address)
        asked_about = (Path(row["path"]).name for row in read_csv("first/review.csv"))
        for name in (whites := [name for name in asked_about if "white" in name][:10]):
            correct(page, name, "white")
        page.get_by_role("link", name="1. Teach").click()
        expect(page.locator("main")).to_contain_text(
            "learnt from 10 answers, and changed its mind on 13 other images. "
            "It had guessed 0 of your last 10 right."
        )
        expect(page.locator(".choice", has_text="white")).to_be_visible()
        last = answer(page)
        page.get_by_role("button", name="Save the model and check it").click()
        page.get_by_role("button", name="30 images").click()
        stale.keyboard.press("Enter")
        expect(stale.get_by_role("alert")).to_contain_text("Reload the page")
        (saved,) = Path("runs").iterdir()
        listed = [Path(row["path"]).name for row in read_csv(saved / "audit.csv")]
        expect(page.get_by_role("status")).to_have_text("1 of 30")
        expect(page.locator(".choice.active, .choice small")).to_have_count(0)
        assert [answer(page) for _ in range(29)] == listed[:29]
        assert result(saved)["verdict"] == "check"
        page.keyboard.type(asked(page)[:-6] + "\n")
        page.get_by_role("button", name="Show the result").click()
        expect(page.locator("header")).to_contain_text("measured on 30 random images")
        expect(page.locator("main")).to_contain_text("agreed on 30 of 30")
    assert result(saved)["classes"] == ["blue", "green", "red", "white"]
    assert result(saved)["verdict"] == "reliable"
    expect(tab(saved).locator("header")).to_contain_text("measured on 30 random images")
    found = (saved / "audit.json").read_text()
    command("audit", saved)
    assert (saved / "audit.json").read_text() == found

    rows = [(name, "white") for name in whites] + [(last, last[:-6])]
    Path("own.csv").write_text("".join(f"target/{name[:-6]}/{name},{c}\n" for name, c in rows))
    more = "dataset.target_labelled=own.csv", "save_model=false"
    adapt("by_hand", *more)
    command("audit", "by_hand", f"answers={saved / 'audit.csv'}")
    assert_same_run(saved, "by_hand")


def test_an_answer_given_while_the_model_learns_is_kept_and_a_stale_undo_takes_only_its_own(tab):
    paint("source"), paint("target", tint=15)
    adapt("run")
    with serving("run") as address:
        page, other = tab(address), tab(address)
        first = answer(page)
        correct(other, first, wrong := "red" if first.startswith("blue") else "blue")
        held = []
        page.route(
            address, lambda r: held.append(r) if "refit" in r.request.post_data else r.continue_()
        )
        page.get_by_role("button", name="Learn from my answers now").click()
        expect(page.get_by_role("alert")).to_contain_text("Learning from your answers")
        second = asked(page)
        page.locator(".choice", has_text=second[:-6]).click()
        held.pop().continue_()
        expect(page.get_by_role("status")).to_contain_text("2 answers")
        for _ in range(2):
            page.get_by_role("button", name="Undo").click()
            expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    labels = {Path(row["path"]).name: row["label"] for row in read_csv("run/review.csv")}
    assert (labels[first], labels[second]) == (wrong, "")


def test_the_page_follows_an_audit_that_is_typed_while_it_is_open(tab):
    paint("source"), paint("target", count=20, tint=15)
    adapt("run")
    with serving("run") as address:
        page = tab(address + "#check")
        page.get_by_role("button", name="30 images").click()
        expect(page.get_by_role("status")).to_have_text("1 of 30")
        rows = [(row["path"], Path(row["path"]).parent.name) for row in read_csv("run/audit.csv")]
        write_table("run/audit.csv", rows[:45])
        page.evaluate("window.dispatchEvent(new Event('focus'))")
        page.get_by_role("button", name="Show the result").click()
        expect(page.locator("header")).to_contain_text("measured on 45 random images")
        expect(page.locator("main")).to_contain_text("agreed on 45 of 45")


def test_the_static_page_hands_on_its_skips_and_a_stale_undo_takes_only_its_own(tab):
    paint("source"), paint("target", tint=15)
    adapt("run")
    page, other = tab("run"), tab("run")
    first = answer(page)
    correct(other, first, wrong := "red" if first.startswith("blue") else "blue")
    page.get_by_role("button", name="Undo").click()
    assert follow_the_page(page, "1. Teach")[0] == {first: wrong}
    page.get_by_role("link", name="2. Check").click()
    page.get_by_role("button", name="30 images").click()
    for number in range(30):
        expect(page.get_by_role("status")).to_have_text(f"{number + 1} of 30")
        answer(page) if number < 10 else page.get_by_role("button", name="Skip").click()
    follow_the_page(page, "2. Check")
    assert json.loads(Path("run/audit.json").read_text())["skipped"] == 20


def test_two_tabs_and_a_killed_server_lose_no_answer(tab):
    paint("source"), paint("target", tint=15)
    adapt("run")
    with serving("run") as address:
        first, second = tab(address), tab(address)
        given = [answer(first, "")]
        correct(second, "blue11" if given == ["red11.png"] else "red11", "green")
        given.append(answer(first))
        expect(first.get_by_role("status")).to_contain_text("3 answers")
        undone = answer(first)
        first.keyboard.press("Control+z")
        expect(first.locator("main figcaption")).to_have_text(undone)
    first.keyboard.press("Enter")
    expect(first.get_by_role("alert")).to_contain_text("That was not saved")
    assert asked(first) == undone
    with serving("run") as address:
        page = tab(address)
        expect(page.locator("main")).to_contain_text("learnt from 3 answers")
        gone = asked(page)
    Path("target", gone[:-6], gone).unlink()
    with serving("run") as address:
        page = tab(address)
        expect(page.locator("main")).to_contain_text("learnt from 3 answers")
        page.get_by_role("link", name="All images").click()
        page.get_by_role("searchbox").fill(gone)
        expect(page.locator(".tile")).to_contain_text("Missing")
        page.get_by_role("searchbox").fill("")
        page.get_by_role("link", name="All images").click()
        expect(page.get_by_role("region", name="blue").locator(".tile")).to_have_count(8)
        expect(page.locator(".tile.answered")).to_have_count(0)
        page.get_by_role("combobox").select_option("My answers")
        expect(page.locator(".tile.answered")).to_have_count(3)
        for name in given:
            expect(page.locator(".tile", has_text=name)).to_contain_text(f"✓ {name[:-6]}")


def test_from_the_static_page_through_its_commands_to_an_audit(tab):
    paint("source")
    paint("target", ["red", "green", "blue", "yellow"], tint=15)
    adapt("my first")
    assert "blue" not in classes_of("my first", "yellow")
    page, other = tab("my first"), tab("my first")
    expect(page.get_by_role("button", name="Download")).to_have_count(0)
    correct(page, "yellow0", "blue")
    correct(other, "red00", "red")
    page.reload()
    given, out = follow_the_page(page, "1. Teach")
    assert given == {f"yellow0{n}.png": "blue" for n in range(10)} | {"red00.png": "red"}
    assert classes_of(second := folder_in(out), "yellow") == {"blue"}

    correct(other, "red01", "red")
    page = tab(second)
    expect(page.get_by_role("status")).to_have_text("11 answers")
    correct(page, "green00", "green")
    again, out = follow_the_page(page, "1. Teach")
    assert again == given | {"green00.png": "green"}
    assert len(page_data(third := folder_in(out))["taught"]) == 12

    page = tab(third)
    page.get_by_role("link", name="2. Check").click()
    page.get_by_role("button", name="all there are").click()
    for _ in (listed := read_csv(third / "audit.csv")):
        answer(page, "none")
    follow_the_page(page, "2. Check")
    assert json.loads((third / "audit.json").read_text())["answers"] == len(listed) > 8
    page.reload()
    expect(page.locator("header")).to_contain_text("Verdict: unreliable")
    assert str(Path.cwd()) not in (third / "report.html").read_text()


def test_the_answers_of_a_check_teach_the_next_model(tab):
    paint("source"), paint("target", count=3, tint=15)
    adapt("run")
    with serving("run") as address:
        page = tab(address + "#check")
        page.get_by_role("button", name="9 images").click()
        expect(page.get_by_role("status")).to_have_text("1 of 9")
        names = [answer(page) for _ in range(7)]
        page.get_by_role("button", name="Skip").click()
        expect(page.get_by_role("status")).to_have_text("9 of 9")
        page.keyboard.type("green\n" if (wrong := asked(page)).startswith("red") else "red\n")
        page.get_by_role("button", name="Show the result").click()
        expect(page.locator(".tile")).to_contain_text([wrong])
        page.get_by_role("button", name="Teach it these answers").click()
        expect(page.locator("main")).to_contain_text("This model has learnt from 8 answers")
    (saved,) = Path("runs").iterdir()
    data = page_data(saved)
    assert {Path(data["paths"][int(n)]).name for n in data["taught"]} == {*names, wrong}


def test_unknown_images_come_in_groups_and_a_whole_word_is_found_first(tab):
    paint("source"), paint("target", ["red", "green", "blue", "white", "yellow"], tint=15)
    Path("source/blue").rename("source/bird 112"), Path("source/red").rename("source/bird 12")
    adapt("run", "dataset.unknown=true")
    page = tab("run")
    page.keyboard.type("12")
    expect(page.locator(".choice.active")).to_contain_text("bird 12")
    page.get_by_role("link", name="All images").click()
    groups = page.locator("section", has_text="groups that look alike")
    expect(groups).to_contain_text("Group 2")
    expect(groups.locator(".tile").first).to_contain_text(re.compile("white|yellow"))


def test_names_stay_text_and_only_enter_answers(tab):
    paint("source")
    paint("target", ["red", "green", "blue", "white"], tint=15)
    formula, markup = '=1+1,"x"', "<img src=x onerror=alert(1)>"
    for old, new in {"red": formula, "green": "12", "blue": "1"}.items():
        Path("source", old).rename(Path("source", new))
    Path("target/red/red00.png").rename(f"target/red/{markup}.png")
    adapt("first")
    page = tab("first")
    page.set_viewport_size({"width": 320, "height": 640})
    page.keyboard.type("no such class\n")
    page.get_by_role("textbox").fill("")
    for key in ("ArrowDown", "ArrowRight", "1", "2"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text("0 answers")
    typed = answer(page, "")
    correct(page, markup, formula)
    correct(page, "white00", "</script>snow")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    given, out = follow_the_page(page, "1. Teach")
    assert given == {typed: "12", f"{markup}.png": f"'{formula}", "white00.png": "</script>snow"}
    assert result(folder_in(out))["classes"] == ["1", "12", formula, "</script>snow"]
    expect(tab(folder_in(out)).locator(".choice", has_text="</script>snow")).to_be_visible()
