"""What stands for the backbone of a run on feature files."""

from torch import Tensor, nn

from uda.errors import UdaError
from uda.networks.backbones.backbone import Backbone


class GivenFeatures(Backbone):
    """It has a width and no weights. Features go straight to the head, and images cannot."""

    def __init__(self, width: int) -> None:
        origin = {"library": "features", "name": "features", "width": width}
        super().__init__(nn.Identity(), frozen=True, origin=origin)

    def forward(self, images: Tensor) -> Tensor:
        raise UdaError(
            f"This model was trained on feature files, so it takes {self.width:,} features a row "
            "and no images. Give it a feature file from the same backbone."
        )

    def _probe(self) -> int:
        return self.origin["width"]
