"""After the last step: the trained model's outputs, and what the recipe makes of them."""

import functools

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor

from uda.data.batches.splits import given_answers
from uda.evaluation.diagnostics import MAX_ROWS, error_rate
from uda.functional.schedules import sample_rows
from uda.functional.statistics import Statistics, class_statistics
from uda.methods import Method
from uda.networks import Outputs
from uda.networks.saved_model import SavedModel
from uda.recipe.findings import cannot_tell
from uda.recipe.learning import POOL
from uda.recipe.review import review_order
from uda.runs.fitted import Fitted, OutputsFor, compare
from uda.runs.job import Job
from uda.runs.studying import study_of

MAX_PER_CLASS = 200
NO_SOURCE = cannot_tell("There are no source images to check the model against.")


def end_training(job: Job, method: Method, source_only: Method | None) -> Fitted:
    """Every rank calls this: all share the passes, with no autocast, as in `uda predict`."""
    splits, answers = method.data.splits, given_answers(method.data.splits)
    # First, so that the two models' outputs are never held together.
    comparison = compare(_outputs_of(source_only, method), splits) if source_only else None
    outputs_for = _outputs_of(method, method)
    target, statistics = outputs_for("target"), _source_statistics(job, method)
    findings, suspects = NO_SOURCE, None
    if job.settings.estimate and (job.task.source or method.backbone.frozen):
        studied = study_of(
            job, method.backbone, splits, lambda split: method.backbone_features(split.inputs)
        )
        findings, review = studied.judge(target.logits.argmax(dim=1), answers)
        statistics |= studied.statistics(studied.learn(answers))
        suspects = studied.suspects
    else:
        review = _least_sure(target, answers, job.set_aside)
    source = None
    if "source" in splits:
        sample = splits["source"].sampled(MAX_ROWS)
        source = method.evaluate(sample.inputs), sample.labels
    accuracy = 1 - error_rate(source[0].logits, source[1]) if source and job.task.source else None
    columns, diagnosed = method.prediction_columns(target), method.diagnose(target)
    return Fitted(
        _saved(method),
        statistics,
        splits,
        outputs_for,
        source,
        accuracy,
        lambda: comparison,
        findings,
        review,
        suspects,
        columns,
        diagnosed,
    )


def _saved(method: Method) -> SavedModel:
    """What Lightning saves with `weights_only`, before the backbone's weights join it."""
    trainer, state = method.trainer, method.state_dict()
    loops = "fit_loop", "validate_loop", "test_loop", "predict_loop"
    checkpoint = {
        "epoch": trainer.current_epoch,
        "global_step": trainer.global_step,
        "pytorch-lightning_version": lightning.__version__,
        "loops": {name: getattr(trainer, name).state_dict() for name in loops},
        "hparams_name": "kwargs",
        "hyper_parameters": dict(method.hparams),
        "state_dict": {
            name: own for name, own in state.items() if not name.startswith("backbone.")
        },
    }
    method.on_save_checkpoint(checkpoint)
    return SavedModel(checkpoint)


def _outputs_of(model: Method, method: Method) -> OutputsFor:
    return functools.cache(lambda name: model.evaluate(method.data.splits[name].inputs))


def _least_sure(target: Outputs, answers: Tensor, set_aside: Tensor) -> list[int]:
    """The rows to review, by the model's own doubt."""
    rows = sample_rows(len(answers), POOL)
    features = F.normalize(target.features[rows] - target.features[rows].mean(dim=0))
    answered = (answers[rows] >= 0).nonzero().squeeze(1)
    beliefs, copies = (
        target.logits[rows].softmax(dim=1),
        features.unique(dim=0, return_inverse=True)[1],
    )
    barred = torch.isin(rows, set_aside).nonzero().squeeze(1)
    return rows[review_order(features @ features.T, beliefs, answered, copies, barred)].tolist()


def _source_statistics(job: Job, method: Method) -> dict[str, Statistics]:
    """Those of the whole backbone, from which a later training draws its source."""
    if job.settings.teacher:
        return {}
    if job.recalled:
        inherited = job.recalled.statistics.get("backbone")
        return {"backbone": inherited} if inherited and method.backbone.frozen else {}
    source = method.data.splits["source"]
    by_class = ((source.labels == number).nonzero() for number in range(method.num_classes))
    rows = torch.cat([own[:MAX_PER_CLASS, 0] for own in by_class])
    features = method.backbone_features(source.inputs.subset(rows.tolist()))
    return {"backbone": class_statistics(features, source.labels[rows], method.num_classes)}
