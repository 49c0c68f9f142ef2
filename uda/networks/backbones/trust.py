"""What a checkpoint may make uda import or download: only what ships with it, or the user names."""

import os
import shlex
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from uda.errors import UdaError
from uda.networks.backbones.weights import PINNED

OWN_BACKBONE = "uda.networks.small_cnn.SmallCNN"
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def require_trust(names: Collection[str], trust: str | Collection[str], subject: object) -> None:
    trusted = [trust] if isinstance(trust, str) else trust
    if lacking := [name for name in names if name not in trusted and not _is_in_use(name)]:
        listed = ",".join(sorted({*lacking, *trusted}))
        raise UdaError(
            f"{subject} would import or download {' and '.join(lacking)}, which uda does not "
            f"ship. If you trust that, add {shlex.quote(f'trust=[{listed}]')} to the command, or "
            f"trust={listed.split(',')!r} in Python."
        )


def foreign_names(spec: Mapping[str, Any], needs_weights: bool = False) -> Iterator[str]:
    """What building this backbone would import or download, with its library's weights or not."""
    origin = spec["origin"]
    library, name = origin["library"], origin["name"]
    for member in origin.get("members", ()):
        yield from foreign_names(member, needs_weights)
    fetches = needs_weights and not origin.get("weights")
    if library == "python":
        is_foreign = name != OWN_BACKBONE
    elif library == "timm":
        is_foreign = ":" in name or (fetches and f"timm/{name}" not in PINNED)
    elif library == "huggingface":
        is_foreign = needs_weights and name not in PINNED and not os.path.isdir(name)
    else:
        is_foreign = False  # Torchvision knows its own names and addresses alone.
    if is_foreign:
        yield name


def _is_in_use(name: str) -> bool:
    """A class of the user's own, which their program has imported already."""
    module_name, _, member = name.replace(":", ".").rpartition(".")
    own = vars(sys.modules[module_name]) if module_name in sys.modules else {}
    if not isinstance(found := own.get(member), type):
        return False
    file = getattr(sys.modules.get(found.__module__), "__file__", None) or ""
    return found.__module__ == "__main__" or bool(file and not file.startswith(INSTALLED))
