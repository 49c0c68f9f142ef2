"""Features in and out: the forms of file, `uda embed`, and runs that have no image."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat
from scipy.sparse import csc_matrix
from support import ROOT, TINY, VARIANTS, adapt, command, read_csv, result

import uda
from uda import UdaError
from uda.data import read_domain
from uda.data.benchmarks import papers
from uda.data.benchmarks.domains import domains as load_domains
from uda.data.benchmarks.domains import tasks_of
from uda.data.images.decoding import Decoding
from uda.data.readers.feature_files import read_as, stacked
from uda.recipe.lengths import lift_for

SURF = ROOT.parent / "shared/data/office_caltech_surf"
LABELS = np.arange(12) % 3
FEATURES = np.random.default_rng(0).random((12, 5)).round(3) + np.eye(5)[LABELS]
FROZEN = {"backbone.frozen": True, "backbone.pretrained": True, "backbone.name": "tiny.Quarters"}
FROZEN |= {"dataset.crop": "whole", "trainer.max_epochs": 2, "estimate": False}
BACKBONE = "backbone=python", "backbone.name=tiny.Quarters", "dataset.image_size=8"


def write_csv(path, delimiter=",", **options):
    np.savetxt(path, np.column_stack([FEATURES, LABELS]), delimiter=delimiter, **options)


def with_decimal_commas(path):
    path.write_text(path.read_text().replace(".", ","))


FORMS = {
    "a.npz": lambda path: np.savez(path, features=FEATURES, labels=LABELS),
    "text.npz": lambda path: np.savez(path, features=FEATURES, labels=LABELS.astype("S")),
    "column.mat": lambda path: savemat(path, {"feas": FEATURES, "y": LABELS[:, None]}),
    "row.mat": lambda path: savemat(path, {"x": FEATURES[..., None, None], "labels": LABELS[None]}),
    "a.csv": write_csv,
    "excel.CSV": lambda path: write_csv(path, newline="\r\n", encoding="utf-8-sig", fmt="%g"),
    "tabs.csv": lambda path: write_csv(path, "\t"),
    "quoted.csv": lambda path: write_csv(path, fmt='"%g"', newline=",\n,,,\n"),
    "german.csv": lambda path: write_csv(path, ";") or with_decimal_commas(Path(path)),
    "pandas.csv": lambda path: write_csv(path, header="0,1,2,3,4,5", comments=""),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_rows(name):
    FORMS[name](name)
    domain = read_domain(name)
    assert domain.labels == list(map(str, LABELS))
    assert stacked(domain.samples) == pytest.approx(FEATURES)


@pytest.mark.parametrize("histograms", [True, "if_whole"])
def test_counts_are_read_as_the_roots_of_their_shares(histograms):
    savemat("counts.mat", {"fts": np.array([[90, 160, 0], [0, 0, 0]], np.uint8)})
    rows = stacked(read_as(read_domain("counts.mat"), Decoding(histograms=histograms)).samples)
    assert rows == pytest.approx(np.array([[0.6, 0.8, 0], [0, 0, 0]]))


def write_readings():
    """The classes differ in their totals alone."""
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    for name in ("source", "target"):
        readings = rng.poisson(100 + 100 * labels[:, None], (80, 6))
        np.savez(f"{name}.npz", features=readings, labels=labels)


def test_the_recipe_sees_lengths_that_tell_the_classes_apart_for_the_models_life():
    write_readings()
    settings = {"cache_dir": "cache", "report": False}
    run = uda.adapt("source.npz", "target.npz", settings=settings)
    assert run.result["target_accuracy"] == 1
    assert uda.evaluate(run.folder, "target.npz")["accuracy"] == 1
    assert uda.adapt(run.folder, "target.npz", settings=settings).result["target_accuracy"] == 1
    trained = uda.adapt(
        run.folder, "target.npz", method="shot", settings=settings | {"trainer.max_steps": 5}
    )
    assert trained.result["target_accuracy"] > 0.9
    np.savez("wide.npz", features=np.ones((4, 7)))
    with pytest.raises(UdaError, match="7 features a row, and the model takes 6"):
        list(uda.load(run.folder).predict("wide.npz"))
    with pytest.raises(UdaError, match="7 wide, and the model's 6"):
        uda.adapt(run.folder, "wide.npz", settings=settings)


def test_self_training_sees_such_lengths_too():
    write_readings()
    settings = {"cache_dir": "cache", "report": False, "trainer.max_steps": 60}
    run = uda.adapt("source.npz", "target.npz", method="self_training", settings=settings)
    assert uda.evaluate(run.folder, "target.npz")["accuracy"] > 0.9


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_lifted_only_where_their_directions_do_not_suffice(seed):
    rng = np.random.default_rng(seed)
    labels = (np.arange(200) < rng.integers(10, 100)).astype(int)
    noise, longer = 1 + 0.1 * rng.standard_normal((200, 6)), 1 + labels[:, None]

    def lift(rows):
        return lift_for(torch.tensor(rows, dtype=torch.float32), torch.tensor(labels))

    assert lift(noise * longer) == pytest.approx(6**0.5, rel=0.15)
    assert lift((noise + np.eye(6)[labels]) * longer) is None
    assert lift(noise * rng.uniform(1, 2, (200, 1))) is None


def test_whole_numbers_are_histograms_only_if_asked_and_then_for_the_models_life():
    write_readings()
    method, settings = (
        "source_only",
        {"cache_dir": "cache", "report": False, "trainer.max_steps": 60},
    )
    plain = uda.adapt("source.npz", "target.npz", method=method, settings=settings)
    assert plain.result["target_accuracy"] == 1
    settings["dataset.histograms"] = True
    run = uda.adapt("source.npz", "target.npz", method=method, settings=settings)
    assert run.result["target_accuracy"] < 0.75
    for file in run.folder.glob("checkpoints/*.ckpt"):
        assert uda.evaluate(file, "target.npz")["accuracy"] == run.result["target_accuracy"]
    assert "roots of their shares" in command("check", run.folder, "target.npz").out


def test_images_are_no_histograms(domains):
    with pytest.raises(UdaError, match="dataset.histograms is for feature files"):
        adapt(domains, dataset__histograms=True)


def test_histograms_hold_no_negative_number():
    np.savez("a.npz", features=-FEATURES)
    with pytest.raises(UdaError, match="a.npz has negative values"):
        read_as(read_domain("a.npz"), Decoding(histograms=True))


@pytest.mark.parametrize(
    ("labels", "read"),
    [
        (np.array(["cat", "mouse"] * 6, object), ["cat", "mouse"]),
        (np.array(["cat", "mouse"] * 6), ["cat", "mouse"]),
        (np.array([3, 4] * 6, object), ["3", "4"]),
        (np.array([-1, 1] * 6), ["-1", "1"]),
        (np.array([-1, 2] * 6), [None, "2"]),
    ],
)
@pytest.mark.parametrize("name", ["labels", "Y"])
def test_matlabs_kinds_of_label(name, labels, read):
    files = np.array([f"{row}.jpg" for row in range(12)], object)
    savemat("a.mat", {"X": FEATURES, name: labels, "files": files})
    assert read_domain("a.mat").labels == 6 * read


def test_a_small_file_of_many_rows_is_refused_at_the_limit():
    np.savez_compressed("a.npz", features=np.zeros((2_000_001, 1), np.uint8))
    with pytest.raises(UdaError, match="a.npz expands past the limit of 2,000,000 rows or 500 MB"):
        read_domain("a.npz")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


FAULTS = {
    "nan.npz": (lambda p: np.savez(p, features=np.where(FEATURES > 1.5, np.nan, 0)), "NaN"),
    "nan.csv": (lambda p: Path(p).write_text("1,nan,0\n1,2,1\n"), "first in row 0"),
    "huge.npz": (lambda p: np.savez(p, features=FEATURES * 1e300), "infinity"),
    "wide.npz": (lambda p: np.savez(p, features=np.ones((4, 6))), "has 6 features a row"),
    "short.npz": (
        lambda p: np.savez(p, features=FEATURES, labels=[0, 1]),
        r"labels of shape \(2,\)",
    ),
    "flat.npz": (lambda p: np.savez(p, features=LABELS), "one row"),
    "none.npz": (lambda p: np.savez(p, features=FEATURES[:0]), "one row"),
    "other.npz": (lambda p: np.savez(p, x=FEATURES), "only x"),
    "object.npz": (lambda p: np.savez(p, features=np.array([Trap()])), "never loaded"),
    "pickle.npz": (lambda p: Path(p).write_bytes(pickle.dumps(Trap())), "never loaded"),
    "empty.mat": (lambda p: Path(p).touch(), "Cannot read"),
    "ragged.csv": (lambda p: Path(p).write_text("1,2,0\n1,2\n"), "Cannot read"),
    "one-hot.mat": (lambda p: savemat(p, {"X": FEATURES, "Y": np.eye(3)[LABELS]}), "one-hot"),
    "one-hot.npz": (lambda p: np.savez(p, features=FEATURES, labels=np.eye(3)[LABELS]), "one-hot"),
    "sparse.mat": (lambda p: savemat(p, {"X": csc_matrix(FEATURES), "y": LABELS}), "sparse"),
    "two.mat": (lambda p: savemat(p, {"Xt": FEATURES, "Xs": FEATURES, "y": LABELS}), "Xt and Xs"),
    "struct.mat": (lambda p: savemat(p, {"data": {"X": FEATURES}}), "structs"),
    "header.csv": (lambda p: write_csv(p, header="a,b,c,d,e,label", comments=""), "no header"),
    "ids.csv": (lambda p: write_csv(p, header="id,b,c,d,e,label", comments=""), "no ids"),
    "utf16.csv": (lambda p: write_csv(p, encoding="utf-16"), "table of features"),
    "thousands.csv": (lambda p: Path(p).write_text('"1,200",3,4,7,1\n' * 4), "table of features"),
    "index.csv": (
        lambda p: np.savetxt(p, np.c_[range(12), FEATURES, LABELS], delimiter=","),
        "numbers its rows",
    ),
    "a.npy": (lambda p: np.save(p, FEATURES), "holds arrays.*numpy.savez"),
    "a.MP4": (lambda p: Path(p).write_bytes(b"\0\0\0 ftypisom\x81"), "is a video.*ffmpeg"),
    "unlabelled.csv": (lambda p: np.savetxt(p, FEATURES, delimiter=","), "last column"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_by_name(name):
    write, reason = FAULTS[name]
    write(name), FORMS["a.npz"]("good.npz")
    with pytest.raises(UdaError, match=reason) as refusal:
        uda.adapt("good.npz", name, method="dann", settings={"cache_dir": "cache"})
    assert name in str(refusal.value) and not Path("unpickled").exists()


def test_features_go_neither_with_images_nor_with_fine_tuning(domains):
    FORMS["a.npz"]("a.npz")
    with pytest.raises(UdaError, match="source has images"):
        adapt(domains, "dann", target="a.npz")
    with pytest.raises(UdaError, match="need backbone.frozen=true"):
        uda.adapt("a.npz", "a.npz", method="dann", settings={"backbone.frozen": False})


def test_the_fields_names_of_files_make_tasks():
    for name in ("Art_Art", "Art_Clipart", "Clipart_Clipart", "Clipart_Art"):
        write_csv(f"{name}.csv")
    assert tasks_of(".") == ["Art-Clipart", "Clipart-Art"]
    task = load_domains(".", "Clipart-Art")
    files = [split.samples[0].file.stem for split in task.splits.values()]
    assert files == ["Clipart_Clipart", "Clipart_Art"]
    for name in "ip":
        FORMS["row.mat"](f"imageclef-{name}-resnet50-noft.mat")
    assert papers.imageclef(".", "I-P").target.labels[:3] == ["aeroplane", "bike", "bird"]


@pytest.mark.skipif(not SURF.is_dir(), reason=f"no SURF features at {SURF}")
def test_the_real_surf_files():
    assert len(tasks_of(SURF)) == 12
    task = load_domains(SURF, "amazon_SURF_L10-dslr_SURF_L10")
    assert (stacked(task.source.samples).shape, len(set(task.target.labels))) == ((958, 800), 10)


def test_office_caltech_knows_its_counts_from_its_other_features():
    for folder, values in {"surf": (9 * FEATURES).round(), "decaf": FEATURES}.items():
        Path(folder).mkdir()
        for name in ("amazon", "dslr"):
            savemat(f"{folder}/{name}.mat", {"fts": values, "labels": LABELS})
        call = "train", "dataset=office_caltech", f"dataset.root={folder}", "task=A-D"
        said = command(*call, "backbone.frozen=true", "method=source_only", "trainer.max_steps=1")
        assert ("roots of their shares" in said.err) == (folder == "surf")


@pytest.fixture(scope="module")
def embedded(domains, tmp_path_factory):
    root = tmp_path_factory.mktemp("embedded")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for name in ("source", "target"):
            places = f"images={domains / name}", f"output={name}.npz", "cache_dir=cache"
            command("embed", *places, *BACKBONE)
    return root


@pytest.mark.parametrize("variant", ["dann", "rsda", "drmea", "shot"])
def test_a_method_gives_on_features_what_it_gives_on_their_images(domains, embedded, variant):
    on_images = adapt(domains, variant, **FROZEN).folder
    on_features = adapt_features(embedded, variant).folder
    assert result(on_features)["backbone"] == "features"
    for name in ("metrics.csv", "predictions.csv"):
        assert (on_features / name).read_text() == (on_images / name).read_text()


def adapt_features(folder, variant):
    """The backbone that is named is never built."""
    method, own = VARIANTS[variant]
    settings = TINY | FROZEN | own | {"backbone.name": "no.Such"}
    return uda.adapt(folder / "source.npz", folder / "target.npz", method=method, settings=settings)


def test_a_model_embeds_and_a_model_of_features_predicts(domains, embedded):
    folder = adapt(domains, "source_only", **FROZEN).folder
    features = uda.load(folder).embed(domains / "target", "own.npz", cache_dir="cache")
    command(
        "embed",
        f"checkpoint={folder}",
        f"images={domains}/target",
        "trust=tiny.Quarters",
        "cache_dir=cache",
    )
    with np.load(embedded / "target.npz") as expected:
        assert features == pytest.approx(expected["features"])
        for name in ("own.npz", "features.npz"):
            assert np.load(name)["labels"].tolist() == expected["labels"].tolist()
    run = adapt_features(embedded, "source_only").folder
    command("predict", f"checkpoint={run}", "images=own.npz")
    own, again = (read_csv(place / "predictions.csv") for place in (run, Path()))
    assert [row["prediction"] for row in own] == [row["prediction"] for row in again]
    assert uda.evaluate(run, "own.npz")["accuracy"] == result(run)["target_accuracy"]
    with pytest.raises(UdaError, match="trained on feature files"):
        list(uda.predict(run, domains / "target"))
    FORMS["a.npz"]("a.npz")
    with pytest.raises(UdaError, match="a.npz has 5 features a row"):
        list(uda.predict(run, "a.npz"))
