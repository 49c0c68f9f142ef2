"""The recipe as a learner: embed, study, and learn from the answers. It needs no Trainer."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from uda.data.batches.splits import Split, class_numbers, given_answers
from uda.evaluation.diagnostics import MAX_ROWS, error_rate
from uda.evaluation.scores import BLOCK_ROWS
from uda.networks.head_layers import describe
from uda.networks.heads import Head, Outputs
from uda.networks.saved_model import SavedModel
from uda.recipe.learning import Study
from uda.runs.backbones import frozen_backbone
from uda.runs.fitted import Fitted, compare
from uda.runs.folder import Begun
from uda.runs.job import Job
from uda.runs.studying import logits_of, require_text_tower, study_of


class Fitting:
    doing, title = "Adapting", "recipe"

    def __init__(self, job: Job) -> None:
        self.job, self.backbone = job, job.given_by_direction() or frozen_backbone(job.settings)
        require_text_tower(job, self.backbone)

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        embed, classes = self.job.embedder(self.backbone), self.job.classes
        return {
            name: Split(domain, embed(domain.samples), class_numbers(domain, classes))
            for name, domain in self.job.ordered.splits.items()
        }

    def study(self) -> Study:
        """All that does not depend on the answers."""
        return study_of(self.job, self.backbone, self.splits, lambda split: split.features)

    @torch.no_grad()
    def fit(self, begun: Begun | None, loggers: Sequence[Any]) -> Fitted:
        """It keeps no state and logs nothing, since fitting again takes seconds."""
        job, splits, members = self.job, self.splits, self.backbone.members
        job.warn_of_copies(splits, members[0])
        studied = self.study()
        outcome = studied.learn(given_answers(splits))
        head, plain = (own.as_module(len(members)) for own in (outcome.head, studied.source_only))
        source = splits["source"].sampled(MAX_ROWS) if "source" in splits else None
        checkpoint = {"state_dict": head.state_dict(prefix="head."), "is_fitted": True}
        checkpoint["hyper_parameters"] = {"num_classes": len(job.classes)}
        reading = asdict(job.preprocessing(self.backbone)), job.task.target.decoding.stored()
        return Fitted(
            SavedModel.of(self.backbone, describe(head), job.classes, *reading, checkpoint),
            studied.statistics(outcome),
            splits,
            functools.cache(lambda name: _outputs(head, splits[name])),
            source and (_outputs(head, source), source.labels),
            source and 1 - error_rate(_outputs(plain, source).logits, source.labels),
            lambda: self._comparison(plain) if job.settings.compare_with_source_only else None,
            outcome.findings,
            outcome.review,
            studied.suspects,
        )

    def _comparison(self, plain: Head) -> tuple[dict[str, Any], Tensor] | None:
        """With the model that stood in for the source, or else with the source's own head."""
        job, splits = self.job, self.splits

        def outputs_for(name: str) -> Outputs:
            if not job.recalled:
                return _outputs(plain, splits[name])
            logits = logits_of(job.recalled, rows := splits[name].features, job.classes)
            return Outputs(logits.clamp(min=-1e4), (rows,))

        return compare(outputs_for, splits) if job.recalled or job.task.source else None


def _outputs(head: Head, split: Split) -> Outputs:
    logits = [head(rows).logits for rows in split.features.split(BLOCK_ROWS)]
    return Outputs(torch.cat(logits), (split.features,))
