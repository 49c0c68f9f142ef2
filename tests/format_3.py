"""The data and the commands with which the release of format 3 wrote its fixtures, in /data."""

import numpy as np
from support import CLASSES, write_images


def write_format_3_domains(root):
    """Bitmaps, whose hashes do not depend on a compressor's version."""
    for seed, (domain, count) in enumerate({"source": 6, "target": 40}.items()):
        for colour, name in enumerate(CLASSES):
            write_images(root / domain / name, count, colour, seed, suffix=".bmp")


def write_counts():
    labels = np.arange(24) % 3
    for shift, name in enumerate(("source", "target")):
        counts = (np.arange(24 * 4).reshape(24, 4) * (7 + 4 * shift)) % 13 + 9 * np.eye(4)[labels]
        np.savez(f"{name}.npz", features=counts, labels=labels)


COUNTS = "adapt", "source.npz", "target.npz", "cache_dir=cache", "report=false", "run_dir=counts"
QUICK = (
    *("adapt", "source", "target", "backbone=python", "backbone.name=tiny.Quarters"),
    *("dataset.image_size=8", "second_opinion.library=python", "second_opinion.name=tiny.Bands"),
    *("cache_dir=cache", "report=false"),
)
BEST = (
    *("adapt", "source", "target", "experiment=best", "backbone.library=python"),
    *("backbone.name=tiny.Quarters", "backbone.second.library=python", "cache_dir=cache"),
    *("backbone.second.name=tiny.Bands", "backbone.second.image_size=16", "dataset.image_size=18"),
)
NET = (
    *("train", "dataset=custom", "dataset.source=source", "dataset.target=target"),
    *("backbone=python", "backbone.name=tiny.Net", "backbone.pretrained=false", "cache_dir=cache"),
    *("dataset.image_size=8", "dataset.batch_size=4", "dataset.steps_per_epoch=4"),
    *("trainer.max_epochs=4", "trainer.log_every_n_steps=1"),
)
HALF_WAY = {
    "rsda": (*NET, "method=rsda", "method.discriminator_width=8", "backbone.frozen=false"),
    "drmea": (*NET, "method=drmea", "method.widths=[16,12]", "method.alignment_weight=2"),
}
IDENTIFIED = {
    **HALF_WAY,
    "quick": QUICK,
    "best": BEST,
    "unknown": (*BEST, "dataset.unknown=true"),
    "no estimate": (*QUICK, "estimate=false", "seed=3"),
    "self-training": (*QUICK, "method=self_training", "trainer.max_steps=2"),
    "dann": (*NET, "method=dann", "method.lr=0.03", "selection=cluster_ami"),
    "terms": (*NET, "method=cdan", "method.terms.mcc=1", "method.discriminator_width=8"),
    "staged": (*HALF_WAY["rsda"], "method.schedule=staged", "dataset.crop=random"),
    "clipped": (*NET, "method=source_only", "trainer.gradient_clip_val=1", "dataset.holdout=0"),
    "shot": (*NET, "method=shot", "embedding=float32"),
}
