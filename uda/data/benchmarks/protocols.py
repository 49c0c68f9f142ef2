"""The open-set, universal and partial protocols: which classes each domain keeps."""

from collections.abc import Sequence

from uda.data.domain import Domain
from uda.data.labels.classes import class_names, with_folder_names
from uda.data.labels.names import simplified
from uda.errors import UdaError, some

PROTOCOLS = ("closed", "open_set", "universal", "partial", "two_sources")

# Names, or how many to take in sorted order.
Classes = Sequence[str | int] | int


def with_protocol(
    protocol: str, source: Domain, target: Domain, shared: Classes | None, source_own: Classes
) -> tuple[Domain, Domain]:
    """Classes that are neither `shared` nor `source_own` are the target's own."""
    if not shared:
        raise UdaError(
            f"dataset.protocol={protocol} needs dataset.shared_classes: a list such as [cat,dog], "
            "or how many classes to take in sorted order."
        )
    source, target = with_folder_names(source), with_folder_names(target)
    classes = class_names(source)
    common = _picked(shared, classes, "shared_classes")
    others = [name for name in classes if simplified(name) not in common]
    own = _picked(source_own, others, "source_classes")
    if protocol == "partial":
        return source, _keeping(target, common)
    present = {simplified(label) for label in target.labels if label}
    in_source = common | own if protocol == "universal" else common
    return _keeping(source, in_source), _keeping(target, present - own)


def _picked(wanted: Classes, classes: list[str], setting: str) -> set[str]:
    known = list(map(simplified, classes))
    if isinstance(wanted, int) and 0 <= wanted <= len(classes):
        return set(known[:wanted])
    if isinstance(wanted, int | str) or any(simplified(str(name)) not in known for name in wanted):
        raise UdaError(
            f"dataset.{setting}={wanted} must be a list or a count of these {len(classes)} classes "
            f"of the source: {some(classes, 40)}."
        )
    return {simplified(str(name)) for name in wanted}


def _keeping(domain: Domain, classes: set[str]) -> Domain:
    rows = enumerate(domain.labels)
    return domain.subset(row for row, label in rows if not label or simplified(label) in classes)
