"""A teacher: a network that runs on the moving average of another's weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


class MovingAverage(nn.Module):
    """Calls `student` with averaged weights, in its present mode and with no gradient.

    It copies the weights that learn, and keeps buffers, such as batch norm's statistics, of its
    own. All are buffers here, so checkpoints hold them and optimisers do not.
    """

    def __init__(self, student: nn.Module, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        self._student = [student]  # In a list, or it would be saved and trained as a part of this.
        self._weights = [name for name, w in student.named_parameters() if w.requires_grad]
        self._names = [*self._weights, *dict(student.named_buffers())] if self._weights else []
        for name in self._names:
            self.register_buffer(_flat(name), self._students(name).detach().clone())

    @torch.no_grad()
    def forward(self, *inputs: Any) -> Any:
        own = {name: self.get_buffer(_flat(name)) for name in self._names}
        return functional_call(self._student[0], own, inputs)

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """θ′ ← α·θ′ + (1 − α)·θ, with α = min(decay, 1 − 1/steps), so that the start soon fades."""
        share = max(1 - self.decay, 1 / steps_done)
        for name in self._weights:
            self.get_buffer(_flat(name)).lerp_(self._students(name), share)

    @torch.no_grad()
    def copy_from_student(self) -> None:
        for name in self._names:
            self.get_buffer(_flat(name)).copy_(self._students(name))

    @torch.no_grad()
    def copy_to_student(self) -> None:
        for name in self._names:
            self._students(name).copy_(self.get_buffer(_flat(name)))

    def _students(self, name: str) -> Tensor:
        path, _, last = name.rpartition(".")
        return getattr(self._student[0].get_submodule(path), last)


def _flat(name: str) -> str:
    """A buffer's name may hold no dot."""
    return name.replace(".", "/")
