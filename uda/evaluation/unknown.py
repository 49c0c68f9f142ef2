"""The scores of a model whose last class is `unknown`."""

import numpy as np


def unknown_scores(share: float, confusion: np.ndarray | None) -> dict[str, float | None]:
    """The H-score is the harmonic mean of the known classes' mean recall and that of unknown."""
    h_score = None
    if confusion is not None and confusion[-1].any() and confusion[:-1].any():
        sizes = confusion.sum(axis=1)
        *known, unknown = (confusion.diagonal()[sizes > 0] / sizes[sizes > 0]).tolist()
        mean = sum(known) / len(known)
        h_score = 2 * mean * unknown / ((mean + unknown) or 1)
    return {"h_score": h_score, "unknown_share": share}
