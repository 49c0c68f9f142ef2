"""A moving average of the network, which teaches it."""

from typing import Any

from uda.callbacks.steps import ends_step
from uda.methods.base import Method
from uda.networks import MovingAverage


class MovingTeacher(Method):
    """A subclass calls `make_teacher` once it has its head."""

    training_only = ("teacher_",)

    def make_teacher(self, decay: float) -> None:
        self.teacher_backbone = MovingAverage(self.backbone, decay)
        self.teacher_head = MovingAverage(self.head, decay)

    def refreshes_at(self, step: int) -> bool:
        return step == 0

    def refresh(self) -> None:
        """The student may have taken another model's head since it was built."""
        self.teacher_backbone.copy_from_student()
        self.teacher_head.copy_from_student()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if ends_step(self.trainer, batch_idx):
            self.teacher_backbone.update(self.global_step)
            self.teacher_head.update(self.global_step)
