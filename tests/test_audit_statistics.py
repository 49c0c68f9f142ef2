import json
import math
import subprocess
import sys
from datetime import datetime, timezone

import numpy as np
import pytest
from scipy.stats import binom, hypergeom

from uda.answers import sequential
from uda.answers.audit import Predictions, measure
from uda.answers.folder_counts import at_least
from uda.answers.lineage import Lineage
from uda.answers.plan import Plan, draw
from uda.answers.record import Entry, Record

CLASSES, NOW = ["a", "b", "c"], datetime.now(timezone.utc)
UNMEASURED = {"verdict": "check", "verdict_reasons": ["Not measured."]}


def run_of(rows, accuracy, seed=0):
    """True classes, predictions and confidences, with more errors among the less confident."""
    rng = np.random.default_rng(seed)
    truth, confidence = rng.choice(3, rows, p=[0.6, 0.3, 0.1]), rng.random(rows)
    wrong = (confidence + rng.normal(0, 0.4, rows)).argsort()[: round(rows * (1 - accuracy))]
    predicted = truth.copy()
    predicted[wrong] = (truth[wrong] + 1) % 3
    return truth, predicted, confidence


def audit(run, listed, answered, skipped=(), taught=(), precision=0.95):
    """The first `answered` rows of `listed` are asked about."""
    (truth, predicted, confidence), images = run, list(map(str, range(len(run[0]))))
    learnt = {images[row]: CLASSES[truth[row]] for row in taught}
    entries = [
        Entry(
            time=NOW,
            image=images[r],
            answer=None if r in skipped else CLASSES[truth[r]],
            random=True,
        )
        for r in listed[:answered]
    ]
    plan = Plan(list(listed), learnt, [], CLASSES, UNMEASURED, "")
    record = Record([*entries, Entry(time=NOW, precision=precision)])
    return measure(plan, record, Predictions(images, predicted, confidence))


def holds(interval, value):
    return interval[0] - 1e-9 <= value <= interval[1] + 1e-9


@pytest.mark.parametrize("case", [(6, 8, 20), (1, 1, 5), (57, 60, 300), (30, 200, 200)])
def test_the_bound_is_that_of_the_hypergeometric_law(case):
    hits, drawn, total = case
    likely = (m for m in range(total + 1) if hypergeom.sf(hits - 1, total, m, drawn) > 0.025)
    assert at_least(*case, 0.025) == min(likely)


def test_a_huge_target_has_the_clopper_pearson_bound():
    assert at_least(60, 60, 10**6, 0.025) / 10**6 == pytest.approx(0.025 ** (1 / 60), abs=1e-4)
    assert binom.sf(53, 60, sequential.lower_bound(54, 60, 0.01)) == pytest.approx(0.01)


def test_five_hundred_audits_keep_every_promise_about_the_folder():
    truth, predicted, _ = run = run_of(300, 0.87)
    rng, is_right, held = np.random.default_rng(0), truth == predicted, []
    for _ in range(500):
        found = audit(run, rng.permutation(300)[:200], 130)
        row = [holds(found["accuracy_interval"], is_right.mean())]
        for number, own in enumerate(found["classes"].values()):
            row.append(holds(own["precision_interval"], is_right[predicted == number].mean()))
            row.append(holds(own["recall_interval"], is_right[truth == number].mean()))
            row.append(holds(own["share_interval"], (truth == number).mean()))
        held.append(row)
    assert np.mean(held, axis=0).min() >= 0.95
    assert np.mean(held, axis=0)[0] < 0.995


def test_the_folders_interval_holds_whichever_images_were_taught():
    truth, first, confidence = run_of(300, 0.7)
    rng = np.random.default_rng(0)
    for picked in (truth != first, truth == first):
        held = []
        for _ in range(100):
            taught = np.flatnonzero(picked & (rng.random(300) < 0.4))
            (predicted := first.copy())[taught] = truth[taught]
            found = audit(
                (truth, predicted, confidence), rng.permutation(300)[:100], 100, (), taught
            )
            held.append(holds(found["accuracy_interval"], (predicted == truth).mean()))
        assert np.mean(held) >= 0.95


@pytest.mark.parametrize("accuracy", [0.6, 0.849, 0.95])
def test_the_interval_holds_at_every_moment_at_once(accuracy):
    rng, missed = np.random.default_rng(0), 0
    for is_right in rng.random((1000, 200)) < accuracy:
        # More answers only narrow it, so what holds at the end held before.
        low, high = sequential.interval(is_right, ~is_right)
        seen = np.arange(200) < rng.integers(200)
        earlier = sequential.interval(is_right & seen, ~is_right & seen)
        assert earlier[0] <= low and high <= earlier[1]
        missed += not low <= accuracy <= high
    assert 0 < missed <= 50


def test_a_rule_is_seldom_given_to_predictions_that_just_miss_its_precision():
    rng = np.random.default_rng(0)

    def rules(accuracy):
        audits = ((rng.random(200) < accuracy, rng.random(200)) for _ in range(2000))
        return np.mean([bool(sequential.accepted_above(*own, 0.95)) for own in audits])

    assert 0 < rules(0.949) <= 0.05 and rules(0.995) > 0.8


@pytest.mark.parametrize("listed", [30, 33, 66, 200])
def test_thirty_right_answers_are_reliable_and_twenty_nine_are_not(listed):
    verdicts = [audit(run_of(600, 1), range(listed), count)["verdict"] for count in (29, 30)]
    assert verdicts == ["check", "reliable"]


def test_the_looks_are_narrower_at_sixty_answers_than_a_confidence_sequence():
    from scipy.special import betaln

    is_right, grid = np.r_[[False] * 6, [True] * 54, [False] * 140], np.linspace(0.01, 0.99, 9801)
    low, high = sequential.interval(is_right, np.arange(200) < 6)
    # Robbins's mixture, under a prior with which thirty right answers just show 85%.
    evidence = betaln(55, 6.5) - betaln(1, 0.5) - 54 * np.log(grid) - 6 * np.log(1 - grid)
    assert high - low < np.ptp(grid[evidence < math.log(20)])


def test_skipping_the_hard_rows_does_not_flatter():
    truth, predicted, _ = run = run_of(300, 0.7)
    found = audit(run, range(200), 100, set(np.flatnonzero(truth != predicted)))
    assert holds(found["accuracy_interval"], 0.7) and holds(found["new_accuracy_interval"], 0.7)
    assert found["verdict"] == "check" and found["skipped"] > 20
    assert "have no answer" in found["verdict_reasons"][1]


def test_no_answers_give_the_widest_intervals():
    found = audit(run_of(300, 0.9), range(200), 0)
    assert (found["accuracy"], found["accuracy_interval"]) == (None, [0, 1])
    assert (found["new_accuracy"], found["new_accuracy_interval"]) == (None, [0, 1])
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_answering_every_row_leaves_no_doubt_of_the_folder_but_some_of_new_images():
    truth, predicted, _ = run = run_of(50, 0.9)
    found = audit(run, range(50), 50)
    assert found["accuracy_interval"] == pytest.approx([0.9, 0.9])
    assert found["new_accuracy_interval"][0] < 0.8 and found["verdict"] == "check"
    recall = (predicted[truth == 0] == 0).mean()
    assert found["classes"]["a"]["recall_interval"] == pytest.approx([recall, recall])


def test_the_verdict_names_a_poor_class_and_a_seldom_seen_one():
    truth = np.repeat([0, 1, 2], [50, 8, 2])
    found = audit((truth, np.where(truth == 1, 0, truth), np.ones(60)), range(60), 60)
    assert [line.partition(": ")[2] for line in found["verdict_reasons"][-2:]] == ["b.", "c."]


@pytest.mark.parametrize(("listed", "needed"), [(58, None), (59, 59), (90, 72), (200, 80)])
def test_the_further_answers_asked_for_are_just_enough(listed, needed):
    def rule(answers):
        return audit(run_of(2000, 1.0), range(listed), answers)["accept"]

    assert rule(20)["more_answers"] == (needed and needed - 20)
    if needed:
        assert (rule(needed - 1)["coverage"], rule(needed)["coverage"]) == (0, 1)


def test_no_number_of_answers_is_promised_to_a_poor_model():
    assert audit(run_of(2000, 0.4), range(200), 100)["accept"]["more_answers"] is None


def test_copies_of_an_image_are_one_answer_about_new_images():
    images = [str(row % 20) for row in range(100)]
    rows, _ = draw(images, Lineage(), Record(), [])
    record = Record(Entry(time=NOW, image=image, answer="a", random=True) for image in images)
    own = Predictions(images, np.zeros(100, int), np.ones(100))
    found = measure(Plan(rows, {}, [], CLASSES, UNMEASURED, ""), record, own)
    assert (found["answers"], found["verdict"], found["accuracy_interval"]) == (20, "check", [1, 1])


def test_many_copies_of_one_mistake_are_not_certified_away():
    images = [str(min(row, 120)) for row in range(240)]
    rows, _ = draw(images, Lineage(), Record(), [])
    record = Record(Entry(time=NOW, image=image, answer="a", random=True) for image in images)
    own = Predictions(images, np.repeat([0, 1], 120), np.ones(240))
    found = measure(Plan(rows, {}, [], CLASSES, UNMEASURED, ""), record, own)
    assert (found["new_accuracy"], found["verdict"], found["accept"]["coverage"]) == (
        0.5,
        "check",
        0,
    )


def test_an_audit_imports_no_torch():
    code = "import sys, uda.review.auditing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
