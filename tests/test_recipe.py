import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from uda.recipe import learning
from uda.recipe.findings import kappa
from uda.recipe.given import Given, Member
from uda.recipe.learning import study

WIDTH = 24


class World:
    """Two unrelated backbones, in which a class is a point and a domain is a shift."""

    def __init__(self, classes=4, noise=0.3, seed=0):
        self.generator = torch.Generator().manual_seed(seed)
        self.centres, self.shifts = self.normal(2, classes, WIDTH), self.normal(2, 1, WIDTH)
        self.noise, self.names = noise, [f"class {number}" for number in range(classes)]

    def normal(self, *shape):
        return torch.randn(*shape, generator=self.generator)

    def images(self, labels, shift=0.0):
        noise = self.noise * self.normal(2, len(labels), WIDTH)
        return self.centres[:, labels] + shift * self.shifts + noise

    def task(self, labels, truth, shift=0.3, **more):
        views = list(map(Member, self.images(truth, shift), self.images(labels)))
        return Given(views, self.names, labels, **more)


def each(count, classes=4):
    return torch.arange(classes).repeat(count)


def answering(truth, rows):
    rows = torch.as_tensor(rows)
    return torch.full_like(truth, -1).index_copy(0, rows, truth[rows])


def share(is_so):
    return float(is_so.double().mean())


def test_a_clear_target_is_classed_and_still_needs_an_audit():
    task = World().task(each(10), truth := each(30))
    outcome = study(task).learn()
    assert outcome.predicted.equal(truth)
    assert outcome.findings.verdict == "check"
    assert "not been measured" in " ".join(outcome.findings.verdict_reasons)


def test_the_head_is_linear_on_the_saved_unit_features():
    task = World(noise=1.5).task(each(10), each(30))
    task = task._replace(views=[task.views[0], task.views[1]._replace(saved=False)])
    outcome = study(task).learn()
    chances = F.linear(F.normalize(task.views[0].target), *outcome.head).softmax(dim=1)
    assert outcome.head.weight.shape == (4, WIDTH)
    torch.testing.assert_close(outcome.confidence, chances.amax(dim=1))


def test_confidence_ranks_the_predictions():
    outcome = study(World(noise=2.5).task(each(20), truth := each(100))).learn()
    assert roc_auc_score(outcome.predicted == truth, outcome.confidence) > 0.75


def test_a_target_of_other_things_is_unreliable_until_it_is_taught():
    task, generator = World(noise=0.3).task(each(20), each(60)), torch.Generator().manual_seed(0)
    # Far from every source image, and alike in no way that two backbones share.
    away = [-3 * view.source.mean(dim=0) for view in task.views]
    rows = [own + torch.randn(240, WIDTH, generator=generator) for own in away]
    for view in task.views:
        view.source.add_(2 * view.source.mean(dim=0))
    studied = study(
        task._replace(views=[v._replace(target=r) for v, r in zip(task.views, rows, strict=True)])
    )
    assert studied.learn().findings.verdict == "unreliable"
    assert studied.learn(answering(each(60), [0])).findings.verdict == "check"


def test_two_images_that_backbones_agree_on_prove_nothing():
    assert study(World().task(each(10), torch.arange(2))).learn().findings.verdict == "check"


def test_kappa_is_cohens():
    first, second = torch.randint(4, (2, 50), generator=torch.Generator().manual_seed(0))
    assert kappa(first, second) == pytest.approx(cohen_kappa_score(first, second), abs=1e-6)


def test_a_few_answers_rename_whole_clusters():
    studied = study(World().task(each(10), looks := each(30)))
    truth = torch.tensor([1, 0, 2, 3])[looks]
    outcome = studied.learn(answering(truth, studied.learn().review[:8]))
    assert outcome.predicted.equal(truth)
    assert outcome.findings.verdict == "check"


def test_beliefs_keep_an_answer_that_everything_contradicts():
    studied = study(World().task(each(10), truth := each(30)))
    answers = answering(truth, range(20))
    answers[0] = 3
    outcome = studied.learn(answers)
    assert outcome.beliefs[0].tolist() == [0, 0, 0, 1]
    assert outcome.predicted[1:].equal(truth[1:])
    assert not set(outcome.review) & set(range(20))


def test_labelled_images_outside_the_target_teach_too():
    world, renamed = World(), torch.tensor([1, 0, 2, 3])
    task = world.task(each(10), looks := each(30), outside_labels=renamed[each(3)])
    outside = world.images(each(3), 0.3)
    views = [view._replace(outside=rows) for view, rows in zip(task.views, outside, strict=True)]
    outcome = study(task._replace(views=views)).learn()
    assert outcome.predicted.equal(renamed[looks])
    assert max(outcome.review) < len(looks)


def test_the_review_begins_with_one_image_of_each_cluster_and_asks_no_copy():
    task = World().task(each(10), truth := each(10))
    views = [view._replace(target=view.target.repeat(2, 1)) for view in task.views]
    review = torch.tensor(study(task._replace(views=views)).learn().review) % len(truth)
    assert sorted(truth[review[:4]].tolist()) == [0, 1, 2, 3]
    assert sorted(review.tolist()) == list(range(len(truth)))


@pytest.mark.parametrize("unknown", [False, True])
def test_a_new_class_takes_its_own_images_and_no_others(unknown):
    studied = study(World(5).task(each(6), truth := each(20, 5), unknown=unknown))
    outcome = studied.learn(answering(truth, (truth == 4).nonzero()[:8, 0]))
    assert outcome.predicted.equal(truth)


def test_unknown_images_are_found_without_answers():
    task = World(7).task(each(10), truth := each(20, 7), unknown=True)
    predicted = study(task._replace(classes=[*"abcd", "unknown"])).learn().predicted
    assert share(predicted[truth >= 4] == 4) > 0.6
    assert predicted[truth < 4].equal(truth[truth < 4])


def test_wrong_source_labels_are_named_and_cost_nothing():
    task, wrong = World().task(labels := each(10), truth := each(30)), [0, 5, 10, 15]
    spoilt = labels.clone()
    spoilt[wrong] = (labels[wrong] + 1) % 4
    studied = study(task._replace(labels=spoilt))
    rows, suggestions, doubted = studied.suspects
    assert (sorted(rows[:4]), doubted) == (wrong, 4)
    assert suggestions[:4] == labels[rows[:4]].tolist()
    assert studied.learn().predicted.equal(truth)


def test_a_class_of_one_image_is_kept():
    labels = torch.cat([each(20, 3), torch.tensor([3])])
    studied = study(World().task(labels, truth := each(20)))
    assert studied.suspects.doubted == 0
    assert studied.learn().predicted.equal(truth)


def test_names_stand_in_for_a_source_though_one_lies_near_every_image():
    world = World()
    first, second = world.images(truth := each(30), shift=2)
    names = world.centres[1].clone()
    names[0] += 2 * world.shifts[1, 0]
    assert share((second @ F.normalize(names).T).argmax(dim=1) == truth) < 0.6
    outcome = study(Given([Member(first), Member(second, names=names)], world.names)).learn()
    assert outcome.predicted.equal(truth)
    assert outcome.findings.verdict == "check"


@pytest.mark.parametrize(("has_statistics", "shift"), [(True, 0.3), (True, 1.2), (False, 0.3)])
def test_an_update_keeps_what_was_taught(has_statistics, shift):
    world = World()
    studied, truth = study(world.task(each(10), looks := each(30))), (each(30) + 1) % 4
    outcome = studied.learn(answering(truth, range(12)))
    later, stored = world.images(looks, shift), studied.statistics(outcome).values()
    views = [
        Member(rows, statistics=own if has_statistics else None)
        for rows, own in zip(later, stored, strict=True)
    ]
    update = study(Given(views, world.names, earlier=outcome.head.logits(list(later))))
    assert update.learn().predicted.equal(truth)
    assert update.learn().findings.verdict == "check"


@pytest.mark.parametrize("truth", [[2], [1, 1], [3] * 30, [0, 2] * 15])
def test_a_target_of_few_images_or_classes_is_not_split(truth):
    studied = study(World().task(each(10), truth := torch.tensor(truth)))
    assert studied.learn().predicted.equal(truth)
    assert studied.learn(truth).review == []
    assert all((own["counts"] >= 5).all() for own in studied.statistics(studied.learn()).values())


def test_identical_images_give_finite_results():
    rows = torch.ones(8, WIDTH)
    studied = study(Given([Member(rows, rows)] * 2, ["a", "b"], each(4, 2)))
    outcome = studied.learn(answering(each(4, 2), [0, 1]))
    assert outcome.confidence.isfinite().all()


def test_a_large_target_learns_from_answers_outside_its_sample(monkeypatch):
    monkeypatch.setattr(learning, "POOL", 80)
    studied = study(World().task(each(10), looks := each(200)))
    truth = (looks + 1) % 4
    strays = sorted(set(range(len(truth))) - set(studied.rows.tolist()))[:16]
    outcome = studied.learn(answering(truth, strays))
    assert studied.prior.kernels.shape[1:] == (80, 80)
    assert outcome.predicted.equal(truth)


def test_the_order_of_the_rows_changes_nothing():
    task = World(noise=1.5).task(each(10), truth := each(30))
    views = [Member(view.target.flip(0), view.source.flip(0)) for view in task.views]
    turned, answers = Given(views, task.classes, task.labels.flip(0)), answering(truth, range(6))
    first, second = study(task).learn(answers), study(turned).learn(answers.flip(0))
    torch.testing.assert_close(first.beliefs, second.beliefs.flip(0), atol=0.01, rtol=0)


def test_a_taught_head_does_no_better_on_the_rows_set_aside_than_on_new_ones():
    generator, gaps = torch.Generator().manual_seed(0), []
    for _ in range(6):
        centres, truth = 0.16 * torch.randn(4, 200, generator=generator), torch.arange(2280) % 4
        rows = centres[truth] + torch.randn(2280, 200, generator=generator)
        source, target, new = rows.split([40, 240, 2000])
        # Only a consulted backbone tells the classes well, and new images never reach it.
        told = torch.eye(4)[truth] + 0.2 * torch.randn(2280, 4, generator=generator)
        views = [Member(target, source), Member(told[40:280], told[:40], saved=False)]
        task = Given(views, list("abcd"), truth[:40], set_aside=torch.arange(80))
        outcome = study(task).learn(truth[40:280].where(torch.arange(240) >= 210, -1))
        own = (outcome.predicted == truth[40:280])[:80].double().mean()
        gaps.append(own - (outcome.head.logits([new]).argmax(dim=1) == truth[280:]).double().mean())
    assert abs(sum(gaps) / 6) < 0.05
