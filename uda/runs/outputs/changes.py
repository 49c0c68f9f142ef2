"""What a run predicts otherwise than the run before it."""

from collections import defaultdict
from typing import Any

from uda.answers.home import Answers

SHOWN_MOVES, SHOWN_IMAGES = 8, 6


def changes_since(parent: Answers, own: Answers) -> dict[str, Any] | None:
    """Each of the largest `moves` is two classes, a count, and some images by their contents.

    It shows no image of the audit, whose prediction must stay hidden.
    """
    before, moves = dict(zip(parent.contents, parent.predicted, strict=True)), defaultdict(list)
    if before.keys().isdisjoint(own.contents):
        return None
    for image, name in zip(own.contents, own.predicted, strict=True):
        if before.get(image, name) != name:
            moves[before[image], name].append(image)
    hidden = {own.contents[row] for row in own.listed}
    largest = sorted(moves.items(), key=lambda move: -len(move[1]))[:SHOWN_MOVES]
    return {
        "parent": parent.run.path.name,
        "count": sum(map(len, moves.values())),
        "added": [name for name in own.plan.classes if name not in parent.plan.classes],
        "moves": [
            [*classes, len(images), [one for one in images if one not in hidden][:SHOWN_IMAGES]]
            for classes, images in largest
        ],
    }
