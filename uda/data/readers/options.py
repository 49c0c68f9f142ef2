"""The choices behind reading a domain, and those that a run makes for all of its domains."""

import codecs
import fnmatch
import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

from charset_normalizer.utils import iana_name
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from uda.errors import UdaError, did_you_mean


def _patterns(value: Any) -> Any:
    """The command line gives several as [a,b]."""
    if isinstance(value, str):
        is_list = re.fullmatch(r"\[([^][]|\[[^][]*\])*\]", value)
        return [part.strip(" '\"") for part in value[1:-1].split(",")] if is_list else [value]
    return value or ()


def _codec(name: str) -> str:
    """Python's own name for it, which has many aliases."""
    try:
        return iana_name(codecs.lookup(name).name.removesuffix("-sig"))
    except (LookupError, ValueError) as error:
        raise ValueError("name an encoding, such as cp1250 or shift_jis") from error


Patterns = Annotated[tuple[str, ...], BeforeValidator(_patterns)]
Level = Literal["first", "last"] | Annotated[int, Field(ge=1)]
Role = Literal["source", "target", "target_test", "target_labelled", "evaluate", "predict", "any"]


class SharedOptions(BaseModel):
    """The options that `dataset.NAME` also sets for every domain at once."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    class_level: Level | None = None
    include: Patterns = ()
    exclude: Patterns = ()
    labels_as_written: bool = False
    group_column: str | None = None
    encoding: Annotated[str, AfterValidator(_codec)] | None = None


class ReadingOptions(SharedOptions):
    """Each is `dataset.lists.ROLE.NAME`, `NAME=` with a saved model, and a keyword in Python."""

    root: Path | None = None
    domain: str | None = None
    split: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    sheet: str | None = None


class Reading(ReadingOptions):
    """The options of one domain, and what that domain is for."""

    model_config = ConfigDict(frozen=True)

    role: Role = "any"
    cache_dir: Path | None = None

    @property
    def needs_labels(self) -> bool:
        return self.role not in ("target", "predict", "any")

    def setting(self, name: str) -> str:
        """How the user sets this option for this domain."""
        is_own = self.role in ("evaluate", "predict", "any")
        return name if is_own else f"dataset.lists.{self.role}.{name}"

    def given(self, options: Mapping[str, Any]) -> "Reading":
        """This reading, with the options that are not None."""
        changes = {name: value for name, value in options.items() if value not in (None, (), [])}
        for name in options.keys() - type(self).model_fields.keys():
            raise UdaError(f"{self.setting(name)} is not a setting.{did_you_mean(name, OPTIONS)}")
        try:
            return Reading(**dict(self) | changes)
        except ValidationError as error:
            problem = error.errors()[0]
            name = self.setting(str(problem["loc"][0]))
            raise UdaError(
                f"{name}={problem['input']}: {problem['msg'].removeprefix('Value error, ')}."
            ) from error

    def for_answers(self) -> "Reading":
        """Answers are chosen one by one, so no pattern or level of the domains applies to them."""
        return self.model_copy(update={"include": (), "exclude": (), "class_level": None})

    def takes(self, path: str) -> bool:
        """Whether the patterns let in this path within the domain."""
        path = path.replace("\\", "/")
        is_in = not self.include or _matches(path, self.include)
        return is_in and not (self.exclude and _matches(path, self.exclude))


OPTIONS = list(ReadingOptions.model_fields)

_shared = ContextVar("reading", default=Reading())


def shared_reading() -> Reading:
    return _shared.get()


@contextmanager
def reading_as(reading: Reading) -> Iterator[None]:
    """A user's loader calls `read_domain` itself, so a run's settings cannot be handed to it."""
    token = _shared.set(reading)
    try:
        yield
    finally:
        _shared.reset(token)


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    """A pattern may match any run of whole names in the path, and `*` crosses folders."""
    return bool(_compiled(patterns).match(unicodedata.normalize("NFC", f"/{path}/")))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    bare = (p.replace("\\", "/").removeprefix("./").strip("/") for p in patterns)
    forms = {form for pattern in bare for form in (pattern, pattern.replace("**/", ""))}
    joined = "|".join(fnmatch.translate(f"*/{form}/*") for form in sorted(forms))
    return re.compile(unicodedata.normalize("NFC", joined))
