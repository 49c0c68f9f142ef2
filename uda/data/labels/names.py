"""When two names are the same: those of classes, of columns and of files."""

import re
import unicodedata
from collections.abc import Iterable

from uda.errors import nearest
from uda.storage.csv_files import legible


def folded(name: str, ignoring: str = "") -> str:
    """Equal for names that differ only by case, by Unicode form, or by the pattern `ignoring`."""
    name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", legible(name)).casefold())
    return re.sub(ignoring, "", name) if ignoring else name


def simplified(name: str) -> str:
    """What is left of a class's name without case, separators or leading zeros."""
    number = as_number(name)
    return folded(name, ignoring=r"[\s_-]") if number is None else str(number)


def composed(name: str | None) -> str | None:
    """The spelling that is stored. macOS keeps an accent apart from its letter; others do not."""
    return None if name is None else unicodedata.normalize("NFC", name)


def ungarbled(name: str) -> str:
    """A spreadsheet that takes UTF-8 for its code page turns é into Ã©, and saves it so."""

    def as_meant(letters: re.Match[str]) -> str:
        try:
            return letters[0].encode("cp1252").decode()
        except UnicodeError:
            return letters[0]

    return re.sub(r"[^\0-\x7f]+", as_meant, name)


def as_number(label: str | None) -> int | None:
    return int(label) if label and re.fullmatch(r"-?\d{1,18}", label) else None


def misspelt(name: str, classes: Iterable[str]) -> bool:
    """Whether a class has the same letters or nearly so. Another number makes another name."""
    own = simplified(name)
    return any(
        re.findall(r"\d+", own) == re.findall(r"\d+", other)
        and (sorted(own) == sorted(other) or nearest(own, [other], at_least=0.8))
        for other in map(simplified, classes)
    )
