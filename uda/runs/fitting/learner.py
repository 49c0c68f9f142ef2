"""A run of the recipe: embed, study, learn from the answers, and write the model."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from uda.data.batches.inputs import Features
from uda.data.batches.splits import Split, class_numbers, given_answers
from uda.evaluation.diagnostics import MAX_ROWS
from uda.evaluation.scores import BLOCK_ROWS
from uda.messages import log
from uda.networks import head_layers
from uda.networks.backbones.backbone import Backbone, without_paths
from uda.networks.committee import committee_spec
from uda.networks.heads import Head, Outputs, UnitLength
from uda.networks.model_record import model_record
from uda.recipe import head as fitted
from uda.recipe.learning import Outcome, Study, study
from uda.runs import devices
from uda.runs.backbones import saved_views
from uda.runs.fitting.inputs import logits_of, recipe_task, require_text_tower
from uda.runs.job import Job
from uda.runs.outputs.results import Ending, compare, write_results
from uda.runs.run import Figures
from uda.storage.checkpoints import write_tensors
from uda.storage.csv_files import write_csv


class Fitting:
    """`backbone` is one that is in memory already: the user's own, or an earlier model's."""

    def __init__(self, job: Job, backbone: Backbone | None = None) -> None:
        self.job, self.backbone = job, backbone
        self.views, self.preprocessing = saved_views(job.settings, backbone)
        self.members = [view.network for view in self.views]
        require_text_tower(job, [*self.members, *(view.network for view in job.consulted)])

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        embed, classes = self.job.features(self.views), self.job.task.classes or ()
        return {
            name: Split(domain, embed(domain.samples), class_numbers(domain, classes))
            for name, domain in self.job.ordered.splits.items()
        }

    def study(self) -> tuple[Study, list[str]]:
        """All that does not depend on the answers, and its views' keys in a model's statistics."""
        task, keys = recipe_task(self.job, self.splits, _features, self.members)
        return study(task), keys

    def finish_from_what_is_kept(self) -> bool:
        """It keeps no state, since fitting again takes seconds."""
        return False

    @torch.no_grad()
    def run(self, figures: Figures | None = None) -> None:
        job, is_first = self.job, devices.rank() == 0
        log.info(f"Adapting in {job.folder.path}")
        if not is_first:  # The other ranks only share the embedding, through the cache.
            recipe_task(job, self.splits, _features, self.members)
            return
        job.folder.begin(job.settings.stored())
        job.warn_of_copies(self.splits, self.members[0])
        studied, keys = self.study()
        outcome = studied.learn(given_answers(self.splits))
        head = self._module(outcome.head)
        with ThreadPoolExecutor(1) as disk:  # The scores are worked out while the model is written.
            saving = job.settings.save_model and disk.submit(
                write_tensors,
                job.folder.model,
                self._model(head, dict(zip(keys, studied.statistics(outcome), strict=True))),
            )
            ending = self._ending(head, studied, outcome)
            scores = ending.scores()
        if saving:
            saving.result()
        row = {name: value for name, value in scores.items() if value is not None}
        write_csv(job.folder.metrics, ["step", "epoch", *row], [[0, 0, *row.values()]])
        described = {"title": "recipe", "frozen": True, "embedding": self.members[0].embedding}
        described |= {"steps": 0, "selected_step": 0, "precision": "32-true"}
        write_results(job, ending, scores, described, epochs=[row])
        if job.settings.logger.name != "csv":
            self._track(row, figures)

    def _ending(self, head: Head, studied: Study, outcome: Outcome) -> Ending:
        source = self.splits["source"].sampled(MAX_ROWS) if "source" in self.splits else None
        plain = self._module(studied.source_only)
        return Ending(
            self.splits,
            functools.cache(lambda name: _outputs(head, self.splits[name])),
            source=source and (_outputs(head, source), source.labels),
            source_accuracy=source and _accuracy(_outputs(plain, source).logits, source.labels),
            comparison=self._comparison(plain),
            findings=outcome.findings,
            review=outcome.review,
            suspects=studied.suspects,
        )

    def _track(self, scores: Mapping[str, float], figures: Figures | None) -> None:
        from uda.runs.training.trainer import tensorboard  # These import Lightning.
        from uda.runs.wandb import tracking

        job = self.job
        shown = job.shown("recipe")
        if job.settings.logger.name == "tensorboard":
            tensorboard(job.folder.path, {0: scores}).finalize("success")
        with tracking(job.settings.logger, job.folder.path, shown, {}) as tracker:
            if tracker:
                tracker.log_metrics(scores, 0)
                tracker.summarise(job.folder.read_result(), figures)

    def _comparison(self, plain: Head) -> tuple[dict[str, Any], Tensor] | None:
        """With the model that stood in for the source, or else with the source's own head."""
        job, splits = self.job, self.splits
        if not job.settings.compare_with_source_only:
            return None
        if not (model := job.recalled):
            return (
                compare(lambda name: _outputs(plain, splits[name]), splits)
                if job.task.source
                else None
            )

        def earlier(name: str) -> Outputs:
            logits = logits_of(model, rows := _features(splits[name]), job.task.classes or ())
            return Outputs(logits.clamp(min=-1e4), (rows,))

        return compare(earlier, splits)

    def _module(self, head: fitted.Head) -> Head:
        """At unit length, each of m members' features has the length 1/√m."""
        linear = nn.Linear(head.weight.shape[1], len(head.bias))
        linear.load_state_dict(
            {"weight": head.weight * len(self.members) ** 0.5, "bias": head.bias}
        )
        return Head([UnitLength()], linear).requires_grad_(False)

    def _model(self, head: Head, statistics: Mapping[str, Any]) -> dict[str, Any]:
        job, classes = self.job, self.job.task.classes or ()
        spec, state = self._backbone()
        state |= head.state_dict(prefix="head.")
        reading = asdict(self.preprocessing), job.task.target.decoding.stored()
        record = model_record(
            head_layers.describe(head), classes, *reading, self.members[0].embedding
        )
        return record | {
            "hyper_parameters": {"backbone": without_paths(spec), "num_classes": len(classes)},
            "state_dict": state,
            "is_fitted": True,
            "has_unknown": bool(job.settings.dataset.unknown),
            "statistics": dict(statistics),
            "learnt_from": job.lineage.stored(),
        }

    def _backbone(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The spec and the weights of the saved members, as a `Committee` of them would have."""
        if whole := self.backbone or (self.members[0] if len(self.members) == 1 else None):
            return whole.spec, {f"backbone.{k}": v for k, v in whole.stored_weights().items()}
        crops = [member.crop for member in self.job.settings.committee.values() if member.saved]
        spec = committee_spec([m.spec for m in self.members], crops, self.preprocessing.size)
        return spec, {
            f"backbone.network.{number}.{name}": weight
            for number, member in enumerate(self.members)
            for name, weight in member.stored_weights().items()
        }


def _features(split: Split) -> Tensor:
    assert isinstance(split.inputs, Features)
    return split.inputs.features


def _outputs(head: Head, split: Split) -> Outputs:
    features = _features(split)
    return Outputs(
        torch.cat([head(rows).logits for rows in features.split(BLOCK_ROWS)]), (features,)
    )


def _accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(dim=1) == labels).double().mean())
