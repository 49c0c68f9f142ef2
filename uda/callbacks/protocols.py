"""What the callbacks need from a method."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from torch import Tensor

from uda.data.batches.datamodule import PairedDataModule
from uda.data.batches.inputs import Inputs
from uda.networks.anchors import Anchors
from uda.networks.heads import Outputs
from uda.networks.pseudo_labels import PseudoLabels


class Evaluable(Protocol):
    @property
    def data(self) -> PairedDataModule: ...

    @property
    def total_steps(self) -> int: ...

    def outputs_for(self, split: str) -> Outputs: ...

    def evaluate(self, inputs: Inputs) -> Outputs: ...

    def report(self, values: Mapping[str, float], step: int) -> None: ...

    def check_finite(self) -> None: ...

    def trained_state(self) -> dict[str, Tensor]: ...


class PseudoLabelled(Evaluable, Protocol):
    pseudo_labels: PseudoLabels

    def refreshes_at(self, step: int) -> bool: ...


class Anchored(Evaluable, Protocol):
    anchors: Sequence[Anchors]
