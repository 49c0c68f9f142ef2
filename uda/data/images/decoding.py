"""How the values in a file become 8-bit colours. One choice serves a whole domain."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from uda.arguments import Whole


def _rising(values: tuple[float, float]) -> tuple[float, float]:
    if not -math.inf < values[0] < values[1] < math.inf:
        raise ValueError("write [BLACK,WHITE], with black below white")
    return values


def _listed(value: Any) -> Any:
    """The command line gives lists as text, and one band needs no brackets."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]()").split(",")]
    return [value] if isinstance(value, int) else value


def _grey_or_colour(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (1, 3, 4):
        raise ValueError("choose one band or three, counting from 0, as in [0,1,2]")
    return bands


Range = Annotated[tuple[float, float], BeforeValidator(_listed), AfterValidator(_rising)]
Bands = Annotated[tuple[Whole, ...], BeforeValidator(_listed), AfterValidator(_grey_or_colour)]
Histograms = bool | Literal["if_whole"]
Kind = Literal["integer", "float"]
FULL: dict[Kind, Range] = {"integer": (0, 65535), "float": (0, 1)}


@dataclass(frozen=True)
class Decoding:
    """A range holds the values of black and white in files of over 8 bits. None is not chosen yet.

    `bands` count from 0, through the pages too: one is grey, three are colours, and a fourth is
    transparency. They apply to files of several pages or over three bands, and with
    `bands_of_any_image` to all that have them. A stack of pages needs `bands`, unless `first_page`
    is on, as it is only for stored runs that began by reading that page alone. Likewise they alone
    have `plain_dicom`, which heeds neither functional groups nor PresentationLUTShape.

    `histograms` says that feature files hold counts: all, or those of whole numbers.
    """

    integer_range: Range | None = None
    float_range: Range | None = None
    bands: tuple[int, ...] | None = None
    bands_of_any_image: bool = False
    first_page: bool = False
    plain_dicom: bool = False
    histograms: Histograms = False

    def stored(self) -> dict[str, Any]:
        own = asdict(replace(self, first_page=False))
        return {k: v for k, v in own.items() if v is not False or k == "bands_of_any_image"}

    def chosen(self, kind: Kind) -> Range | None:
        return self.integer_range if kind == "integer" else self.float_range

    def range_of(self, kind: Kind) -> Range:
        return self.chosen(kind) or FULL[kind]

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """[h, w, c] → uint8: 255 · (x − black) / (white − black), clipped, with NaN as black."""
        if not (kind := kind_of(values)):
            return values
        black, white = self.range_of(kind)
        if values.dtype == np.uint16 and values.shape[2] > 1 and (black, white) == FULL[kind]:
            return (values >> 8).astype(np.uint8)  # As Pillow reads 16-bit colour.
        exact = values if values.dtype == np.float32 else values.astype(np.float64)
        scaled = np.nan_to_num((exact - black) * (255 / (white - black)), copy=False)
        if values.shape[2] in (2, 4):
            scaled[..., -1] = values[..., -1] * (255 / opaque(values[..., -1], white))
        return np.rint(scaled).clip(0, 255).astype(np.uint8)


def kind_of(values: np.ndarray) -> Kind | None:
    """None for 8-bit values, which need no range."""
    return None if values.dtype == np.uint8 else "float" if values.dtype.kind == "f" else "integer"


def opaque(alpha: np.ndarray, white: float) -> float:
    """Transparency runs up to the colours' white, or to the top of its type."""
    if alpha.dtype.kind == "f":
        return 1 if alpha.max() <= 1 else white
    return white if alpha.max() <= white else np.iinfo(alpha.dtype).max


def chosen_bands(count: int, is_stack: bool, decoding: Decoding) -> tuple[int, ...] | None:
    """The bands that `decoding` takes from an image of `count`, if it has a say in that image."""
    if not (bands := decoding.bands) or not (is_stack or decoding.bands_of_any_image):
        return None
    if max(bands) >= count and is_stack:
        raise NeedsBands(f"it has no band {max(bands)}, only 0 to {count - 1}")
    return bands if max(bands) < count else None


class NeedsBands(ValueError):
    def __init__(self, problem: str, more: str = "") -> None:
        super().__init__(
            f"{problem}. Choose one band or three, counting from 0, as in dataset.bands=[0,1,2] "
            f"(bands= with a saved model){more}"
        )
