import json
import math
import subprocess
import sys

import numpy as np
import pytest

from uda.recipe.audit import at_least, measure

CLASSES = ["a", "b", "c"]


def run_of(rows, accuracy, seed=0):
    """True classes, predictions and confidences, with more errors among the less confident."""
    rng = np.random.default_rng(seed)
    truth, confidence = rng.choice(3, rows, p=[0.6, 0.3, 0.1]), rng.random(rows)
    wrong = (confidence + rng.normal(0, 0.4, rows)).argsort()[: round(rows * (1 - accuracy))]
    predicted = truth.copy()
    predicted[wrong] = (truth[wrong] + 1) % 3
    return truth, predicted, confidence


def holds(interval, value):
    return interval[0] - 1e-9 <= value <= interval[1] + 1e-9


def test_the_bound_is_that_of_counting_every_possible_sample():
    def chance(count):  # Of 6 or more hits in 8 of 20 rows.
        ways = sum(math.comb(count, k) * math.comb(20 - count, 8 - k) for k in (6, 7, 8))
        return ways / math.comb(20, 8)

    assert at_least(6, 8, 20, 0.025) == min(m for m in range(21) if chance(m) > 0.025)


def test_a_huge_target_has_the_clopper_pearson_bound():
    assert at_least(60, 60, 10**6, 0.025) / 10**6 == pytest.approx(0.025 ** (1 / 60), abs=1e-4)


def test_a_thousand_audits_keep_every_promise():
    truth, predicted, confidence = run_of(300, 0.87)
    rng, is_right, held, accepted = np.random.default_rng(0), truth == predicted, [], 0
    for _ in range(1000):
        listed = rng.permutation(300)[:130]
        found = measure(predicted, confidence, listed, truth[listed], CLASSES, 0.9)
        row = [holds(found["accuracy_interval"], is_right.mean())]
        for number, own in enumerate(found["classes"].values()):
            row.append(holds(own["precision_interval"], is_right[predicted == number].mean()))
            row.append(holds(own["recall_interval"], is_right[truth == number].mean()))
            row.append(holds(own["share_interval"], (truth == number).mean()))
        threshold = found["accept"]["min_confidence"]
        accepted += threshold is not None
        held.append([*row, threshold is None or is_right[confidence >= threshold].mean() >= 0.9])
    assert np.mean(held, axis=0).min() >= 0.95
    assert np.mean(held, axis=0)[0] < 0.995
    assert accepted > 300


def test_skipping_the_hard_rows_does_not_flatter():
    truth, predicted, confidence = run_of(300, 0.7)
    listed = np.random.default_rng(0).permutation(300)[:100]
    answers = np.where(truth == predicted, truth, -1)[listed]
    found = measure(predicted, confidence, listed, answers, CLASSES)
    assert holds(found["accuracy_interval"], 0.7)
    assert found["verdict"] == "check"
    assert found["skipped"] > 20
    assert "skipped" in found["verdict_reasons"][1]


def test_blank_rows_after_the_last_answer_are_not_skipped():
    truth, predicted, confidence = run_of(300, 0.9)
    answers = np.r_[truth[:30], np.full(170, -1)]
    short = measure(predicted, confidence, np.arange(30), truth[:30], CLASSES)
    assert measure(predicted, confidence, np.arange(200), answers, CLASSES) == short


def test_no_answers_give_the_widest_interval():
    _, predicted, confidence = run_of(300, 0.9)
    found = measure(predicted, confidence, np.arange(200), np.full(200, -1), CLASSES)
    assert (found["accuracy"], found["accuracy_interval"]) == (None, [0, 1])
    assert found["verdict"] == "check"
    assert json.loads(json.dumps(found, allow_nan=False)) == found


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.9, "reliable"), (0.8, "unreliable")])
def test_answering_every_untaught_row_leaves_no_doubt(accuracy, verdict):
    truth, predicted, confidence = run_of(50, accuracy)
    taught, listed = np.r_[truth[:10], np.full(40, -1)], np.arange(10, 50)
    found = measure(predicted, confidence, listed, truth[listed], CLASSES, taught=taught)
    assert found["accuracy_interval"] == pytest.approx([accuracy, accuracy])
    assert (found["answers"], found["verdict"]) == (40, verdict)
    recall = (predicted[truth == 0] == 0).mean()
    assert found["classes"]["a"]["recall_interval"] == pytest.approx([recall, recall])


def test_the_further_answers_asked_for_are_enough_if_all_goes_on_as_before():
    truth, predicted, confidence = run_of(2000, 1.0)

    def rule(answers):
        return measure(predicted, confidence, np.arange(answers), truth[:answers], CLASSES)[
            "accept"
        ]

    assert rule(20)["coverage"] == 0
    assert 35 <= (more := rule(20)["more_answers"]) <= 42
    assert rule(20 + more)["coverage"] == 1


def test_no_number_of_answers_is_promised_to_a_poor_model():
    truth, predicted, confidence = run_of(2000, 0.4)
    found = measure(predicted, confidence, np.arange(100), truth[:100], CLASSES)
    assert found["accept"]["more_answers"] is None


def test_an_audit_imports_no_torch():
    code = "import sys, uda.recipe.audit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
