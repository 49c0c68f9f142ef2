"""Labels as people type them into tables: marks for no label, and several spellings of a class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from uda.data.domain import Domain
from uda.data.labels.names import folded, simplified
from uda.errors import some
from uda.messages import log

MARKS = {
    *("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null"),
    *("Null", "None", "none", "NONE", "N/a", "NaT", "#VALUE!", "#REF!", "\\N", "-1", "?", "-"),
}
NO_CLASS = re.compile(r"_?(unlabell?ed|no[ _]label)", re.IGNORECASE)
# CVAT's and FiftyOne's. A folder that a person has named so may be a class, and draws a warning.
TOOLS_FOLDERS = {"no_label", "_unlabeled"}
AS_WRITTEN = "dataset.labels_as_written=true"


def without_marks(domain: Domain, classes: Collection[str] = ()) -> Domain:
    """Marks for no label become None, unless they are among `classes`."""
    if not domain.is_loose:
        return domain
    marks = _marks(domain) if domain.from_table else _folders_of_no_class(domain, classes)
    marks -= set(classes)
    if marks:
        count = sum(label in marks for label in domain.labels)
        log.warning(
            f"{domain.name}: {some(sorted(marks))} is read as no label, on {count:,} images. If it "
            f"is a class, set {AS_WRITTEN}."
        )
        domain = domain.relabelled(None if label in marks else label for label in domain.labels)
        return replace(domain, from_table=True)
    return domain


def tidied(domain: Domain) -> Domain:
    """Without marks, and with each class in its commonest spelling."""
    if not domain.is_loose:
        return domain
    if not domain.from_table:  # Two folders are two classes, however alike their names.
        return replace(without_marks(domain), is_loose=False)
    domain = without_marks(domain)
    counts, spellings = Counter(filter(None, domain.labels)), defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name != name.lower(), name)):
        spellings[folded(name)].append(name)
    if merged := [names for names in spellings.values() if len(names) > 1]:
        log.warning(
            f"{domain.name}: {some(' = '.join(names) for names in merged)}: each is read as one "
            f"class. To keep them apart, set {AS_WRITTEN}."
        )
    names = {name: group[0] for group in spellings.values() for name in group}
    labels = (label and names[label] for label in domain.labels)
    return replace(domain.relabelled(labels), is_loose=False)


def near_duplicates(classes: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ by case, punctuation, accents, a plural, or a slip of one letter."""
    by_form: dict[str, list[str]] = defaultdict(list)
    for name in classes:
        letters = unicodedata.normalize("NFKD", folded(name))
        plain = re.sub(r"[\s_.,;:!?*'\"()\u0300-\u036f\u200b-\u200d]|(?<=.)-", "", letters)
        plain = plain if re.search(r"[^\d.-]", letters) else letters.lstrip("0")
        forms = {plain, plain.removesuffix("s") if len(plain) > 3 else plain}
        for at, letter in enumerate(plain if len(plain) > 3 else ""):
            if letter.isalpha() and at:
                forms.add(plain[:at] + "".join(sorted(plain[at : at + 2])) + plain[at + 2 :])
                if len(plain) > 5:
                    forms.add(plain[:at] + plain[at + 1 :])
        for form in forms:
            by_form[form].append(name)
    return sorted({(names[0], other) for names in by_form.values() for other in names[1:]})


def _marks(domain: Domain) -> set[str]:
    labels = set(filter(None, domain.labels))
    marks = labels & MARKS
    # A mark is a class where it has a folder, or stands among its own kind.
    marks -= {
        s.label for s in domain.samples if s.label in marks and Path(s.path).parent.name == s.label
    }
    rest = labels - marks
    if any(re.fullmatch(r"-\d+", label) for label in rest) or rest in ({"1"}, {"+1"}):
        marks.discard("-1")
    if any(re.fullmatch(r"\W", label) for label in rest):
        marks -= {"?", "-"}
    return marks | set(filter(NO_CLASS.fullmatch, labels))


def _folders_of_no_class(domain: Domain, classes: Collection[str]) -> set[str]:
    """A source with the folders `label` and `no_label` alone may be about labels on bottles."""
    labels, known = set(filter(None, domain.labels)), set(map(simplified, classes))
    if not classes and len(labels) == 2:
        return set()
    return {mark for mark in labels & TOOLS_FOLDERS if simplified(mark) not in known}
