"""Training steps through Lightning, as `uda train` builds them, against plainer loops."""

import copy
import multiprocessing
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from baseline import take_step
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from timing import Alternate, Row, compared, now

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.data import PairedDataModule
from uda.data.batches.batch import PairedBatch, SourceBatch, TargetBatch
from uda.data.batches.inputs import Features
from uda.methods import Method
from uda.networks import Backbone
from uda.runs.config.compose import compose, resolved
from uda.runs.config.settle import settle
from uda.runs.execution import learner_for
from uda.runs.folder import RunFolder
from uda.runs.lookup import find_run
from uda.runs.training.compiling import Compilation
from uda.runs.training.trainer import automatic_precision, build_trainer, quiet_lightning


class Job:
    """A run's parts on an untrained ResNet-50, whose steps cost what a trained one's do."""

    def __init__(self, method: str, folders: list[Path], overrides: dict[str, Any]) -> None:
        places = {"dataset.source": str(folders[0]), "dataset.target": str(folders[1])}
        groups = {"dataset": "custom", "method": method, "backbone": "resnet50"}
        settings = settle(resolved(compose(groups | places | overrides)))
        frozen = settings.backbone.frozen
        untrained = Backbone.create("torchvision", "resnet50", pretrained=False, frozen=frozen)
        untrained.pretrained = True
        self.learner = learner_for(find_run(settings, untrained))
        self.task = self.learner.job.task
        self.settings, self.placement = settings, self.learner.job.placement
        self.device, self.classes = self.placement.device, len(self.learner.job.classes)
        self.backbone, self.method = self.learner.backbone, self.learner.method
        self.history = History()

    def images(self) -> PairedDataModule:
        return self.learner.data()

    def fit(self, data: PairedDataModule, *callbacks: Callback) -> None:
        with quiet_lightning():
            parts = self.placement, data, callbacks, [self.history]
            precision = automatic_precision(self.placement.accelerator)
            build_trainer(self.settings.trainer, *parts, precision=precision).fit(self.method, data)


def fine_tuning(
    name: str, folders: list[Path], cache: Path, batch_size: int | None, rounds: int
) -> Iterator[Row]:
    steps = 100 if torch.cuda.is_available() else 1
    overrides = {
        "backbone.frozen": False,
        "dataset.crop": "resized",
        "dataset.flip": True,
        "cache_dir": str(cache),
        "trainer.max_steps": 9_000,  # The timer ends it.
        "dataset.steps_per_epoch": 10_000,
        **({"dataset.batch_size": batch_size} if batch_size else {}),
        **({"method.intra_start": 0} if name == "drmea" else {}),
    }
    job = Job(name, folders, overrides)
    # A refresh is a pass over a domain, whose cost belongs to the epoch and not to the step.
    for callback in job.method.configure_callbacks():
        callback.on_train_batch_start = lambda *_: None
        job.method.configure_callbacks = lambda callback=callback: [callback]
    size = job.settings.dataset.batch_size
    passes = {"source_only": [size], "dann": [2 * size]}.get(name, [size, size])
    network = copy.deepcopy(job.backbone).to(job.device)
    ready = [torch.randn(rows, 3, 224, 224, device=job.device) for rows in passes]
    ready = [images.contiguous(memory_format=torch.channels_last) for images in ready]

    def bare() -> None:
        network.zero_grad()
        with job.method.trainer.precision_plugin.forward_context():
            loss = sum(network(images).float().mean() for images in ready)
        loss.backward()

    # The baseline has its own process, since uda tunes the allocator of this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        step = take_step, name, job.classes, tuple(folders), size, job.device.type
        timer = Alternate(steps, rounds, baseline=lambda: pool.submit(*step).result(), bare=bare)
        job.fit(job.images(), timer, Compilation(asked=False))
    for rival in ("baseline", "bare"):
        against = "bare backbone" if rival == "bare" else "usual loop"
        measure = f"Fine-tuning {name}, batch {size}, against the {against}"
        yield compared(measure, timer.times["ours"], timer.times[rival], sum(passes))


def epoch(folders: list[Path], scratch: Path, batch_size: int | None) -> Iterator[Row]:
    """Ten steps of DRMEA with their scores, log and a checkpoint, against the steps and passes."""
    overrides = {"backbone.frozen": False, "cache_dir": str(scratch), "trainer.max_epochs": 1}
    overrides |= {"dataset.steps_per_epoch": 10, "dataset.batch_size": batch_size or 50}
    job, spent = Job("drmea", folders, overrides | {"dataset.holdout": 0}), Counter[str]()

    def clock(name: str, sign: int) -> Callable[..., None]:
        return lambda *_: spent.update({name: sign * now()})

    def evaluate(*arguments: Any) -> Any:
        clock("passes", -1)()
        outputs = Method.evaluate(job.method, *arguments)
        clock("passes", 1)()
        return outputs

    job.method.evaluate = evaluate
    steps = LambdaCallback(
        on_train_start=clock("epoch", -1),
        on_train_batch_end=clock("steps", 1),
        on_fit_end=clock("epoch", 1),
    )
    training_step = job.method.training_step
    job.method.training_step = lambda batch: clock("steps", -1)() or training_step(batch)
    write_log = partial(RunFolder(scratch, {}, job.settings.method).write_metrics, job.history.rows)
    job.fit(
        job.images(), steps, Evaluation(), Checkpoints(scratch / "last.ckpt", 600, {}, write_log)
    )
    measure = "A fine-tuned DRMEA epoch, against its steps and passes"
    whole, needed = spent["epoch"], spent["steps"] + spent["passes"]
    yield Row(measure, f"{whole:.1f} s", f"{needed:.1f} s", f"{needed / whole:.3f}")


def frozen(name: str, folders: list[Path], cache: Path, rounds: int) -> Iterator[Row]:
    """Ours includes sampling, logging and refreshes; the bare loop reuses one ready batch."""
    start = {"rsda": "method.warmup", "drmea": "method.intra_start"}[name]
    job = Job(name, folders, {"cache_dir": str(cache), "trainer.max_epochs": rounds + 1, start: 0})
    dataset, method = job.settings.dataset, job.method
    data = PairedDataModule(
        job.task.source,
        job.task.target,
        batch_size=dataset.batch_size,
        steps_per_epoch=dataset.steps_per_epoch,
        features=lambda samples: Features(torch.rand(len(samples), job.backbone.width)),
    )
    rows = torch.arange(dataset.batch_size, device=job.device)
    source, target = torch.rand(2, len(rows), job.backbone.width, device=job.device)
    batch = PairedBatch(SourceBatch(source, rows % job.classes), TargetBatch(target, rows))

    def bare() -> None:
        method.objective = lambda terms, **_: sum(w * term for w, term in terms.values())
        optimizer = method.trainer.optimizers[0]
        optimizer.zero_grad()
        method.training_step(batch).backward()
        optimizer.step()
        del method.objective

    job.fit(data, timer := Alternate(data.steps_per_epoch, rounds, bare=bare))
    measure = f"Frozen {name} step, against a bare loop"
    yield compared(measure, timer.times["ours"], timer.times["bare"])
