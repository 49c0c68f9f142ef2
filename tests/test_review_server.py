"""`uda review` without a browser: its guards, the runs that it takes, and what a page costs."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import colours
import numpy as np
import pytest
import yaml
from colours import paint, write_table
from pages import data_in, page_data, serving
from PIL import Image
from support import ROOT, adapt, command, read_csv, result
from test_format import write_format_1_domains

import uda
from uda.data import Sample
from uda.reports.files import write_page
from uda.reports.summary import verdict_lines
from uda.review.server import MAX_REQUEST_BYTES, application
from uda.review.session import Session


@pytest.fixture
def painted():
    paint("source"), paint("target", tint=15)


@pytest.fixture
def run(painted):
    return colours.run(run_dir="run").folder


def fetch(address, body=None, **headers):
    request = Request(address, body, {"Content-Type": "application/json", **headers})
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


def number_of(session, name):
    return session.data["paths"].index(name)


def test_the_server_answers_only_its_own_page(run):
    with serving(run) as address:
        parts = urlsplit(address)
        data = data_in(fetch(address)[1].decode())
        image = f"image/{data['run']}/0/full"
        assert parts.hostname == "127.0.0.1" and fetch(address + image)[0] == 200
        assert fetch(address, Host="localhost:9")[0] == 200, "as through a tunnel"
        assert fetch(address, Host="example.com")[0] == 403
        for path in ("/", "/other/", f"/other/{image}"):
            assert fetch(f"http://{parts.netloc}{path}")[0] == 403
        assert fetch(f"{address}image/{data['run']}/{len(data['paths'])}/full")[0] == 404
        assert fetch(address + "config.yaml")[0] == 403
        message = {"action": "teach", "run": data["run"], "changes": {"999": "red"}}
        assert fetch(address, json.dumps(message).encode())[0] == 422
        assert fetch(address, b'{"action": "other"}')[0] == 400
        assert "Another `uda review`" in command("review", run, "open=false", expect=1).err
        shutil.copytree(run, "copy")
        taken = command("review", "copy", "open=false", f"port={parts.port}", expect=1)
        assert "Cannot listen" in taken.err
        shutil.copy("target/red/red00.png", Path("target", data["paths"][0]))
        assert fetch(address + image)[0] == 404, "another image in its place"


def test_a_request_past_the_limit_is_refused(run):
    client = application(Session(run), "token").test_client()
    reply = client.post("/token/", data=" " * (MAX_REQUEST_BYTES + 1), mimetype="application/json")
    assert reply.status_code == 413


@pytest.mark.parametrize(
    ("group", "change"),
    [
        ("backbone", {"name": "mine.Own"}),
        ("second_opinion", {"name": "mine.Own"}),
        ("dataset", {"_target_": "mine.load"}),
        ("method", {"_target_": "mine.Method", "name": "mine"}),
        ("method", {"terms": {"own": {"_target_": "mine.load", "weight": 1}}}),
    ],
)
def test_a_run_imports_nothing_unless_it_is_trusted(run, group, change, monkeypatch):
    Path("mine.py").write_text("open('imported', 'w').close()\nfrom tiny import Bands as Own")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config[group] |= change
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"trust": ["mine.Own", "mine.load"]}))
    with pytest.raises(uda.UdaError, match=r"add 'trust=\[mine\.") as refusal:
        Session(run)
    assert not Path("imported").exists()
    if group == "second_opinion":
        setting = shlex.split(str(refusal.value).partition(" add ")[2])[0]
        with serving(run, setting, before=from_here):
            pass


def from_here():
    sys.path.insert(0, str(Path.cwd()))


def test_a_refit_gives_what_the_saved_run_predicts_and_earlier_answers_stay(painted):
    paint("elsewhere", ["yellow"], count=2), paint("target", ["yellow"], tint=15)
    rows = [("elsewhere/yellow/yellow00.png", "blue"), ("target/red/red00.png", "green")]
    first = colours.run(dataset__target_labelled=write_table("first.csv", rows)).folder
    Path("first.csv").unlink()
    session = Session(first)
    for name in ("gren", "None"):
        with pytest.raises(uda.UdaError, match="nearest is green|cannot be a new class"):
            session.teach({0: name})
    session.teach({number_of(session, "red/red00.png"): "RED", 0: "blue"})
    session.refit()
    saved = session.save()
    taught = {saved.data["paths"][number]: name for number, name in saved.taught.items()}
    assert taught == {
        "../elsewhere/yellow/yellow00.png": "blue",
        "red/red00.png": "red",
        "blue/blue00.png": "blue",
    }
    for key in ("classes", "predicted", "questions"):
        assert session.data[key] == saved.data[key]


def test_a_run_whose_source_is_gone_is_still_answered_and_checked(run):
    shutil.rmtree("source")
    session = Session(run)
    session.teach({0: "red"})
    with pytest.raises(uda.UdaError, match="does not exist"):
        session.refit()
    assert "source" in session.state()["problem"]
    rows = session.data["audit"][:5]
    session.check({row: session.data["checked"][row] for row in rows}, size=5)
    assert result(run)["estimated_accuracy"] == 1


def test_a_trained_model_learns_when_it_is_saved(domains):
    session = Session(adapt(domains, "dann", trainer__max_steps=2).folder)
    session.teach({0: "bee"})
    with pytest.raises(uda.UdaError, match="cannot be a new class"):
        session.teach({1: "none"})
    assert not session.state()["isLive"]
    saved = session.save()
    assert (result(saved.run.path)["method"], saved.taught) == ("dann", {0: "bee"})


def test_an_update_of_a_model_is_taught(run):
    session = Session(colours.run(run, "target").folder)
    session.teach({0: "blue"})
    session.refit()
    assert session.effect["used"] == 1 and session.save().taught == {0: "blue"}


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_run_of_an_earlier_format_is_taught_by_the_server_and_by_its_command(name):
    write_format_1_domains(Path.cwd())
    shutil.copytree(ROOT / "tests/fixtures" / name, "old")
    write_page("old")
    write_table("mine.csv", [("ant/00.bmp", "ant")])
    out = command(*shlex.split(page_data("old")["teach"].replace("FILE", "mine.csv"))[1:]).out
    session = Session(Path("old").absolute())
    session.teach({0: "ant"})
    assert f"files: {session.save().run.path}\n" in out


def test_runs_without_image_files_have_a_report_and_say_why_they_are_not_served(painted):
    def pairs(folder):
        return [(Image.open(file).copy(), file.parent.name) for file in Path(folder).glob("*/*")]

    for seed, name in enumerate(("source", "target")):
        rows = np.eye(3).repeat(8, 0) + np.random.default_rng(seed).normal(0, 0.1, (24, 3))
        np.savez(name, features=rows, labels=np.arange(3).repeat(8))
    for domains in (("source.npz", "target.npz"), (pairs("source"), pairs("target"))):
        folder = colours.run(*domains, report=True).folder
        data = page_data(folder)
        assert all(data["pictures"]) and not data["teach"] and not data["canTeach"]
        assert str(Path.cwd()) not in (folder / "report.html").read_text()
        assert verdict_lines(result(folder), folder)[-1].startswith("  uda audit runs/")
        with pytest.raises(uda.UdaError, match="not made of image files"):
            Session(folder)


def test_pictures_are_made_only_for_a_page_and_of_the_images_that_were_read(painted, monkeypatch):
    colours.run(seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(Sample, "open", lambda *_, **__: pytest.fail("an image was decoded"))
        folder = colours.run().folder
    Path("target/red/red00.png").unlink()
    shutil.copy("target/blue/blue00.png", "target/red/red01.png")
    write_page(folder)
    data = page_data(folder)
    missing = [path for path, own in zip(data["paths"], data["pictures"], strict=True) if not own]
    assert missing == ["red/red00.png", "red/red01.png"]


LOADED = """
import sys
from uda.commands.main import main

{}
print(sorted({{"torch", "matplotlib"}} & sys.modules.keys()))
"""


def test_a_page_needs_no_matplotlib_and_an_audit_renews_it_without_torch(run):
    def loaded(code):
        call = sys.executable, "-c", LOADED.format(code)
        return subprocess.run(call, check=True, capture_output=True, text=True).stdout

    assert loaded("from uda.reports.files import write_page; write_page('run')") == "['torch']\n"
    write_table("mine.csv", [(row["path"], "unknown") for row in read_csv("run/audit.csv")[:20]])
    assert loaded("main(['audit', 'run', 'answers=mine.csv'])").endswith("\n[]\n")
    renewed = (run / "report.html").read_text()
    assert "<span>unreliable</span>" in renewed and renewed == write_page(run).read_text()


def test_the_closing_command_needs_answers_and_carries_the_earlier_ones(painted):
    Path("flat").mkdir()
    for file in Path("target").glob("*/*"):
        shutil.copy(file, "flat")
    out = command("adapt", "source", "flat", "run_dir=a run", *colours.settings()).out
    assert "Accuracy: not measured\n" in out
    for count in (1, 2):
        words = shlex.split(out.splitlines()[-1])[1:]
        review = Path(words[2], "review.csv")
        if count == 1:
            assert "has no answer" in command(*words, expect=1).err
        rows = [[row["path"], row["label"]] for row in read_csv(review)]
        rows[0][1] = "red"
        write_table(review, rows)
        out = command(*words).out
        assert len(page_data(shlex.split(out.splitlines()[-1])[3])["taught"]) == count
