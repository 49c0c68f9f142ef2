"""Each method's loss, written out slowly from its definition, in float64 and without uda.

`weights` is a state dict. A method's function takes the steps of a run, and returns the terms of
the last one as {name: (weight, value)}. Pseudo-labels, centroids and anchors are worked out afresh
from the earlier steps.
"""

import itertools
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

ADVERSARIAL = "adversarial", "agree", "disagree"


class Step(NamedTuple):
    """`inherited` is the state that the step before left, and `weights` what this one trained."""

    inherited: dict
    weights: dict
    source: torch.Tensor
    labels: torch.Tensor
    target: torch.Tensor | None
    target_rows: list | None


def ramp(progress):
    return 2 / (1 + math.exp(-10 * progress)) - 1


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def unit(vector):
    return vector / vector.square().sum().sqrt()


def cosine(one, other):
    return unit(one) @ unit(other)


def softmax(logits):
    return logits.exp() / logits.exp().sum()


def entropy(logits):
    return -sum(p * p.log() for p in softmax(logits))


def cross_entropy(logits, labels):
    return mean(-softmax(row)[label].log() for row, label in zip(logits, labels, strict=True))


def class_means(rows, labels):
    return {label: mean(rows[labels == label]) for label in set(labels.tolist())}


def certainties(logits):
    raw = [1 + math.exp(-entropy(row.detach())) for row in logits]
    return [value / mean(raw) for value in raw]


# Networks


def backbone(weights, images):
    """`tiny.Plain`."""
    kernel, bias = weights["backbone.network.0.weight"], weights["backbone.network.0.bias"]
    return F.conv2d(images, kernel, bias, stride=2).tanh().flatten(1)


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def linear_and_batch_norm(weights, name, x, training=True):
    x = linear(weights, f"{name}.0", x)
    if training:
        centre, variance = mean(x), mean((x - mean(x)) ** 2)
    else:
        centre, variance = weights[f"{name}.1.running_mean"], weights[f"{name}.1.running_var"]
    standardised = (x - centre) / (variance + 1e-5).sqrt()
    return standardised * weights[f"{name}.1.weight"] + weights[f"{name}.1.bias"]


class Flat:
    """DANN's networks."""

    def features(self, weights, images, training=True):
        x = backbone(weights, images)
        return linear_and_batch_norm(weights, "head.layers.0", x, training).relu()

    def classify(self, weights, features):
        return linear(weights, "head.classifier", features)

    def discriminate(self, weights, x):
        for layer in (0, 1):
            x = linear_and_batch_norm(weights, f"discriminator.layers.{layer}", x).relu()
        return linear(weights, "discriminator.layers.2", x)[:, 0]


class Spherical:
    """RSDA's networks, without dropout."""

    def __init__(self, radius):
        self.radius = radius

    def features(self, weights, images, training=True):
        rows = linear(weights, "head.layers.0.0", backbone(weights, images))
        return torch.stack([self.radius * unit(row) for row in rows])

    def classify(self, weights, features):
        return self.logits(weights, "head.classifier", features)

    def discriminate(self, weights, x):
        for name in ("discriminator.layers.0.linear", "discriminator.layers.2.linear"):
            moved = [self.exp(linear(weights, name, self.log(point))) for point in x]
            x = torch.stack([self.radius * unit(point.relu()) for point in moved])
        return self.logits(weights, "discriminator.layers.4", x)[:, 0]

    def logits(self, weights, name, points):
        normals = torch.stack([unit(row) for row in weights[f"{name}.weight"]])
        return points @ normals.T + self.radius * weights[f"{name}.raw_bias"].tanh()

    def log(self, point):
        angle = (point[-1] / self.radius).arccos()
        return angle / angle.sin() * point[:-1]

    def exp(self, tangent):
        angle = tangent.norm() / self.radius
        return torch.cat([tangent * angle.sin() / angle, self.radius * angle.cos()[None]])


FLAT = Flat()


def manifold(weights, images):
    """DRMEA's two layers, and its logits."""
    first = linear_and_batch_norm(weights, "head.layers.0", backbone(weights, images))
    first = torch.where(first > 0, first, 0.2 * first)
    second = linear_and_batch_norm(weights, "head.layers.1", first).tanh()
    return [first, second], linear(weights, "head.classifier", second)


def in_one_pass(step):
    """The features of both domains, which share batch statistics; then each domain's logits."""
    features = FLAT.features(step.weights, torch.cat([step.source, step.target]))
    return features, *FLAT.classify(step.weights, features).chunk(2)


# Terms


def domain_loss(logits, row_weights=None):
    """The first half of the rows is the source's, which is the positive class."""
    source, target = logits.sigmoid().chunk(2)
    losses = [-p.log() for p in source] + [-(1 - p).log() for p in target]
    row_weights = row_weights or [1] * len(losses)
    return mean(weight * loss for weight, loss in zip(row_weights, losses, strict=True))


def posteriors(distances):
    """EM on one class's distances: the chance that each came from the Gaussian."""
    if len(distances) < 3:
        return torch.zeros_like(distances)
    share, variance, half_width, trust = 0.5, mean(distances**2), max(distances), 0
    for _ in range(100):
        gaussian = (-(distances**2) / (2 * variance)).exp() / (2 * math.pi * variance).sqrt()
        previous = trust
        trust = share * gaussian / (share * gaussian + (1 - share) / (2 * half_width))
        if max(abs(trust - previous)) <= 1e-5:
            break
        share = min(mean(trust), 0.5)
        variance = sum(trust * distances**2) / sum(trust)
        half_width = (3 * sum((1 - trust) / (1 - share) * distances**2) / sum(trust)).sqrt()
    return trust


def pseudo_labels(networks, weights, whole_target):
    """RSDA's refresh: a label and a weight for every target image."""
    features = networks.features(weights, whole_target, training=False)
    labels = networks.classify(weights, features).argmax(dim=1)
    trust = torch.zeros(len(labels), dtype=torch.float64)
    for label in set(labels.tolist()):
        members = features[labels == label]
        centre = sum(unit(row) for row in members)
        distances = torch.stack([1 - cosine(row, centre) for row in members])
        trust[labels == label] = posteriors(distances)
    return labels, torch.where(trust >= 0.5, trust, 0)


def projector(rows, rank):
    directions = torch.linalg.svd((rows - mean(rows)).T, full_matrices=False).U[:, :rank]
    return directions @ directions.T


# Methods


def source_only(steps):
    step = steps[-1]
    logits = FLAT.classify(step.weights, FLAT.features(step.weights, step.source))
    return {"source": (1, cross_entropy(logits, step.labels))}


def dann(steps):
    step = steps[-1]
    features, source, _ = in_one_pass(step)
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "adversarial": (1, domain_loss(FLAT.discriminate(step.weights, features))),
    }


def cdan(steps, randomised, entropy_conditioning=True):
    step, joint = steps[-1], []
    features, source, target = in_one_pass(step)
    for row, logits in zip(features, [*source, *target], strict=True):
        p = softmax(logits.detach())
        if randomised:
            product = (row @ step.weights["feature_map"]) * (p @ step.weights["class_map"])
            joint.append(product / math.sqrt(1024))
        else:
            joint.append(torch.cat([share * row for share in p]))
    domains = FLAT.discriminate(step.weights, torch.stack(joint))
    row_weights = certainties(source) + certainties(target) if entropy_conditioning else None
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "adversarial": (1, domain_loss(domains, row_weights)),
    }


def mcc(steps, temperature, confusion_weight):
    step = steps[-1]
    _, source, target = in_one_pass(step)
    softened = target / temperature
    confusion = sum(
        weight * torch.outer(softmax(row), softmax(row))
        for weight, row in zip(certainties(softened), softened, strict=True)
    )
    off_diagonal = mean(1 - row[k] / row.sum() for k, row in enumerate(confusion))
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "confusion": (confusion_weight, off_diagonal),
    }


def self_training(steps, target_weight):
    step = steps[-1]
    _, source, target = in_one_pass(step)
    guesses = [step.weights["guesses"][row] for row in step.target_rows]
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "target": (target_weight, cross_entropy(target, guesses)),
    }


def rsda(steps, networks, whole_target, refreshed_at, entropy_weight):
    step, weights = steps[-1], steps[-1].weights
    source, target = (networks.features(weights, images) for images in (step.source, step.target))
    domains = networks.discriminate(weights, torch.cat([source, target]))
    labels, trust = pseudo_labels(networks, steps[refreshed_at].inherited, whole_target)
    disagreement = sum(
        trust[row] * (1 - softmax(logits)[labels[row]])
        for row, logits in zip(step.target_rows, networks.classify(weights, target), strict=True)
    )
    constants = {name: value.detach() for name, value in weights.items()}
    return {
        "source": (1, cross_entropy(networks.classify(weights, source), step.labels)),
        "adversarial": (1, domain_loss(domains)),
        "robust": (1, disagreement / sum(trust[step.target_rows])),
        "entropy": (entropy_weight, mean(map(entropy, networks.classify(constants, target)))),
    }


def centroid_distance(steps, networks, share):
    """MSTN's term. Only the last step's weights take a gradient."""
    of_source, of_target = {}, {}
    for step in steps:
        source = networks.features(step.weights, step.source)
        target = networks.features(step.weights, step.target)
        predicted = networks.classify(step.weights, target).argmax(dim=1)
        batches = (of_source, source, step.labels), (of_target, target, predicted)
        for centroids, features, labels in batches:
            for label, batch_mean in class_means(features, labels).items():
                centroids[label] = (1 - share) * centroids.get(label, 0) + share * batch_mean
    return sum(1 - cosine(of_source[k], of_target[k]) for k in of_source.keys() & of_target.keys())


def drmea(steps, last_epoch, structure_weight, alignment_weight, top_k, rank, intra_divisor):
    """`last_epoch` is the slice of the steps whose source batches make the anchors."""
    step = steps[-1]
    source_layers, source_logits = manifold(step.weights, step.source)
    target_layers, target_logits = manifold(step.weights, step.target)
    seen_layers = [manifold(past.weights, past.source)[0] for past in steps[last_epoch]]
    seen_labels = torch.cat([past.labels for past in steps[last_epoch]])
    inter = intra = align = 0
    for layer, (source, target) in enumerate(zip(source_layers, target_layers, strict=True)):
        seen = torch.cat([layers[layer] for layers in seen_layers])
        anchors = class_means(seen, seen_labels)
        offsets = [centre - mean(seen) for centre in class_means(source, step.labels).values()]
        inter += mean(cosine(*pair) for pair in itertools.combinations(offsets, 2))
        intra -= mean(
            softmax(logits)[label] * cosine(row, anchors[label])
            for row, logits in zip(target, target_logits, strict=True)
            for label in logits.argsort(descending=True)[:top_k].tolist()
        )
        difference = projector(source, rank) - projector(target, rank)
        align += difference.square().sum() / source.shape[1] ** 2
    return {
        "source": (1, cross_entropy(source_logits, step.labels)),
        "inter": (structure_weight, inter),
        "intra": (structure_weight, intra / intra_divisor),
        "align": (alignment_weight, align),
    }


def dann_apart(steps):
    step = steps[-1]
    features = [FLAT.features(step.weights, images) for images in (step.source, step.target)]
    return {
        "source": (1, cross_entropy(FLAT.classify(step.weights, features[0]), step.labels)),
        "adversarial": (1, domain_loss(FLAT.discriminate(step.weights, torch.cat(features)))),
    }


def bsp(steps, weight):
    domains = in_one_pass(steps[-1])[0].chunk(2)
    penalty = sum(torch.linalg.svdvals(features)[0] ** 2 for features in domains)
    return dann(steps) | {"spectral": (weight, penalty)}


def dan(steps, weight, joint=False):
    """With `joint`, JAN."""
    features, source, target = in_one_pass(step := steps[-1])
    scale = mean((x - y).square().sum().item() for x in features for y in features)
    p = [softmax(row) for row in (*source, *target)]

    def kernel(i, j):
        distance = (features[i] - features[j]).square().sum()
        value = sum((-distance / (2.0**power * scale)).exp() for power in range(-2, 3))
        return value * (-(p[i] - p[j]).square().sum() / 1.68).exp() if joint else value

    rows = range(len(source)), range(len(source), len(features))
    within = sum(mean(kernel(*pair) for pair in itertools.permutations(own, 2)) for own in rows)
    across = mean(kernel(*pair) for pair in itertools.product(*rows))
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "joint_mmd" if joint else "mmd": (weight, within - 2 * across),
    }


def two_layers(step, name):
    """A classifier's logits for the source and for the target."""
    features = FLAT.features(step.weights, torch.cat([step.source, step.target]))
    hidden = linear(step.weights, f"{name}.0", features).relu()
    return linear(step.weights, f"{name}.2", hidden).chunk(2)


def mdd(steps, margin):
    source, target = two_layers(step := steps[-1], "head.classifier")
    on_source, on_target = two_layers(step, "discriminator.layers")
    pairs = zip(on_target, target, strict=True)
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "agree": (margin, cross_entropy(on_source, source.argmax(dim=1))),
        "disagree": (1, mean(-(1 - softmax(own)[main.argmax()]).log() for own, main in pairs)),
    }


def mcd(steps, supervised, discrepancy_weight):
    twins = [two_layers(steps[-1], f"head.classifier.{twin}") for twin in (0, 1)]
    first, second = (torch.stack([softmax(row) for row in target]) for _, target in twins)
    return {
        "source": (supervised, sum(cross_entropy(s, steps[-1].labels) for s, _ in twins)),
        "balance": (0.01 * supervised, -mean(mean(first).log()) - mean(mean(second).log())),
        "discrepancy": (discrepancy_weight, mean(mean(abs(first - second)))),
    }


def shot(steps, whole_target, refreshed_at):
    step, then = steps[-1], steps[refreshed_at].inherited
    rows = FLAT.features(then, whole_target, training=False)
    p, rows = [softmax(row) for row in FLAT.classify(then, rows)], torch.stack([*map(unit, rows)])
    centres = {int(q.argmax()): 0 for q in p}
    centres = {k: sum(q[k] * row for q, row in zip(p, rows, strict=True)) for k in centres}
    for _ in range(2):
        labels = torch.tensor([max(centres, key=lambda k: cosine(x, centres[k])) for x in rows])
        centres = class_means(rows, labels)
    logits = FLAT.classify(step.weights, FLAT.features(step.weights, step.target))
    return {
        "entropy": (1, mean(map(entropy, logits))),
        "diversity": (-1, entropy(mean(map(softmax, logits)).log())),
        "pseudo_label": (0.3, cross_entropy(logits, labels[step.target_rows])),
    }


def fixmatch(steps, threshold, weight):
    step = steps[-1]
    source, weak, strong = (
        FLAT.classify(step.weights, FLAT.features(step.weights, images))
        for images in (step.source, *step.target)
    )
    is_sure = [bool(softmax(row).max() >= threshold) for row in weak]
    assert any(is_sure) and not all(is_sure), "the threshold goes unchecked"
    rows = zip(is_sure, weak, strong, strict=True)
    consistency = mean(-softmax(row)[guide.argmax()].log() * sure for sure, guide, row in rows)
    return {"source": (1, cross_entropy(source, step.labels)), "consistency": (weight, consistency)}


def nearest_predictions(bank, row, features, count):
    others = [other for other in range(len(bank)) if other != row]
    others.sort(key=lambda other: -float(bank[other][0] @ features.detach()))
    return [bank[other][1] for other in others[:count]]


def atdoc(steps, progress):
    """The bank is what each earlier step's updated model made of its batch."""
    step, bank = steps[-1], {}
    for earlier, later in itertools.pairwise(steps):
        rows = FLAT.features(later.inherited, earlier.target, training=False)
        squares = [softmax(logits) ** 2 for logits in FLAT.classify(later.inherited, rows)]
        for row, own, square in [*zip(earlier.target_rows, rows, squares, strict=True)][::-1]:
            bank[row] = unit(own), square / sum(squares)
    source, rows = (FLAT.features(step.weights, own) for own in (step.source, step.target))
    pairs = zip(step.target_rows, rows, strict=True)
    votes = [mean(nearest_predictions(bank, row, own, 5)) for row, own in pairs]
    losses = [
        q.max() * -softmax(logits)[q.argmax()].log()
        for q, logits in zip(votes, FLAT.classify(step.weights, rows), strict=True)
    ]
    source = FLAT.classify(step.weights, source)
    spread = mean(-softmax(logits).log().mean() for logits in source)
    return {
        "source": (1, 0.9 * cross_entropy(source, step.labels) + 0.1 * spread),
        "pseudo_label": (0.2 * progress, sum(losses) / sum(q.max() for q in votes)),
    }


def aad(steps, whole_target, began_at, progress):
    then = steps[began_at].inherited
    rows = FLAT.features(then, whole_target, training=False)
    bank = list(zip(map(unit, rows), map(softmax, FLAT.classify(then, rows)), strict=True))
    for step in steps[began_at:]:
        rows = FLAT.features(step.weights, step.target)
        p = [softmax(logits) for logits in FLAT.classify(step.weights, rows)]
        for row, own, q in [*zip(step.target_rows, rows, p, strict=True)][::-1]:
            bank[row] = unit(own.detach()), q.detach()
    near = (
        nearest_predictions(bank, *pair, 3) for pair in zip(step.target_rows, rows, strict=True)
    )
    others = (sum(q @ other for other in p if other is not q) for q in p)
    return {
        "attraction": (-1, mean(q @ sum(own) for q, own in zip(p, near, strict=True))),
        "dispersion": ((1 + 10 * progress) ** -2, mean(others)),
    }


def masked_consistency(steps, weights, masked, decay):
    """The teacher is the moving average of what each step left."""
    teacher = dict(steps[0].inherited)
    for done, step in enumerate(steps[1:], start=1):
        share = max(1 - decay, 1 / done)
        teacher = {k: v + share * (step.inherited[k] - v) for k, v in teacher.items()}
    taught = map(softmax, FLAT.classify(teacher, FLAT.features(teacher, steps[-1].target)))
    seen = map(softmax, FLAT.classify(weights, FLAT.features(weights, masked)))
    return mean(q.max() * -p[q.argmax()].log() for q, p in zip(taught, seen, strict=True))


def gradients(terms, parameters, reversal):
    """Term by term. Outside the discriminator, an adversarial one counts −`reversal` times."""
    total = {name: torch.zeros_like(value) for name, value in parameters.items()}
    for term, (weight, value) in terms.items():
        slopes = torch.autograd.grad(
            value, list(parameters.values()), retain_graph=True, materialize_grads=True
        )
        for name, slope in zip(parameters, slopes, strict=True):
            is_reversed = term in ADVERSARIAL and not name.startswith("discriminator.")
            total[name] += weight * (-reversal if is_reversed else 1) * slope
    return total


def added_terms(step):
    """Every term of `method.terms`, on DANN's networks."""
    features, _, logits = in_one_pass(step)
    domains = features.chunk(2)
    p = torch.stack([softmax(row) for row in logits])
    covariances = [
        sum(torch.outer(row - mean(rows), row - mean(rows)) for row in rows) / (len(rows) - 1)
        for rows in domains
    ]
    norms = [[row.square().sum().sqrt() for row in rows] for rows in domains]
    return {
        "entropy": mean(map(entropy, logits)),
        "mcc": mcc([step], 2.5, 1)["confusion"][1],
        "nuclear_norm": -torch.linalg.eigvalsh(p.T @ p).sqrt().sum() / len(p),
        "bsp": bsp([step], 1)["spectral"][1],
        "mmd": dan([step], 1)["mmd"][1],
        "coral": (covariances[0] - covariances[1]).square().sum() / (4 * features.shape[1] ** 2),
        "feature_norm": sum(mean((n - (n.item() + 1)) ** 2 for n in own) for own in norms),
    }


def mean_teacher(steps, decay, threshold, weight, balance_weight):
    """Without dropout. Each step's `weights` are what the update before it left."""
    step, teacher = steps[-1], {}
    for done, past in enumerate(steps[1:], 1):
        kept = min(decay, 1 - 1 / done)
        for name, value in past.weights.items():
            teacher[name] = kept * teacher.get(name, 0) + (1 - kept) * value.detach()
    source, student, taught = (
        FLAT.classify(weights, FLAT.features(weights, images))
        for weights, images in zip(
            (step.weights, step.weights, teacher), (step.source, *step.target), strict=True
        )
    )
    is_sure = [bool(softmax(row).max() >= threshold) for row in taught]
    assert any(is_sure) and not all(is_sure), "the threshold goes unchecked"
    rows = zip(is_sure, student, taught, strict=True)
    consistency = mean((softmax(p) - softmax(q)).square().sum() * sure for sure, p, q in rows)
    even = 1 / student.shape[1]
    balance = -sum(even * p.log() + (1 - even) * (1 - p).log() for p in mean(map(softmax, student)))
    return {
        "source": (1, cross_entropy(source, step.labels)),
        "consistency": (weight, consistency),
        "balance": (balance_weight, mean(is_sure) * balance),
    }
