"""A task from the user's own folders, lists or datasets."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from uda.data.domain import Domain, Sample, Task
from uda.data.images.formats import is_image_file
from uda.data.labels.classes import joined
from uda.data.labels.non_classes import refuse_non_classes
from uda.data.labels.spellings import tidied
from uda.data.readers.feature_files import read_feature_file
from uda.data.readers.feature_formats import is_feature_file, refuse_table_of_features
from uda.data.readers.folders import read_folder
from uda.data.readers.options import Role, shared_reading
from uda.data.readers.table_paths import read_list
from uda.errors import UdaError


def custom(source: Any, target: Any, lists: Mapping[str, Mapping[str, Any]] | None = None) -> Task:
    """`lists` holds the options of `read_domain` for `source` and for `target`.

    `source` may be a list of several, or None where a model stands in for it.
    """
    lists = lists or {}
    given = [] if source is None else source if are_several(source) else [source]
    sources = [read_domain(one, "dataset.source", **lists.get("source", {})) for one in given]
    return Task(
        joined(sources) if len(sources) > 1 else next(iter(sources), None),
        read_domain(target, "dataset.target", **lists.get("target", {})),
    )


def are_several(source: Any) -> bool:
    """A list of images and labels is one domain, and a list of domains is several."""

    def is_domain(item: Any) -> bool:
        is_pairs = isinstance(item, list) and bool(item) and isinstance(item[0], list | tuple)
        torch_data = sys.modules.get("torch.utils.data")  # Whoever has a dataset has imported it.
        is_dataset = torch_data is not None and isinstance(item, torch_data.Dataset)
        return is_pairs or is_dataset or isinstance(item, str | os.PathLike | Domain)

    return isinstance(source, list | tuple) and bool(source) and all(map(is_domain, source))


def read_domain(images: Any, setting: str = "images", **options: Any) -> Domain:
    """Read a folder, a list or table, one image, a feature file, or a torch dataset.

    `options` are those of `ReadingOptions`, such as `root`, `split` and `label_column`. `setting`
    names the argument in messages; `dataset.source` and its like also say what the domain is for.
    """
    if isinstance(images, Domain):
        return images
    if images is None or (isinstance(images, str) and not images):
        raise UdaError(f"Set {setting} to a folder of images, or to a list or CSV file.")
    name = setting.rpartition(".")[2]
    if not isinstance(images, str | os.PathLike):
        return Domain.from_dataset(images, name)
    reading = shared_reading().given({"role": name if name in get_args(Role) else None})
    reading = reading.given(options)
    path = Path(os.path.abspath(os.path.expanduser(images)))
    if not os.path.exists(path):
        raise UdaError(f"{setting}: {path} does not exist. Give a folder, or a list or CSV file.")
    if is_feature_file(path):
        return read_feature_file(path)
    if is_image_file(str(path)) and not os.path.isdir(path):
        return Domain(path.stem, [Sample(str(path))])
    try:
        domain = (read_folder if os.path.isdir(path) else read_list)(path, reading)
    except UdaError as error:
        refuse_table_of_features(path, error)
        raise
    # The labels of other splits are read against the source's classes, once those are known.
    if reading.role not in ("source", "any"):
        return domain
    tidy = tidied(domain)
    if domain.is_loose and domain.from_table:
        refuse_non_classes(tidy)
    return tidy
