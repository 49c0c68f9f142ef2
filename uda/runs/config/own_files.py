"""A shipped config file wins over a user's of the same name, unless the name was once free."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from uda.errors import UdaError

ONCE_FREE = {
    *(f"method/{name}" for name in ("bsp", "dan", "fixmatch", "jan", "mcd", "mdd", "shot")),
    *("backbone/dinov2_siglip", "backbone/siglip_base"),
    *("experiment/best", "experiment/office31_short"),
}


class _OwnFolderFirst(SearchPathPlugin):
    folder: Path | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.prepend("own", f"file://{self.folder}", SearchPathQuery(provider="main"))


@contextmanager
def own_files_kept(config_dir: str | Path | None) -> Iterator[None]:
    folder, shipped = Path(config_dir or "").absolute(), files("uda.conf")
    own = [*folder.glob("*.yaml"), *folder.glob("*/*.yaml")] if config_dir else []
    names = (file.relative_to(folder).with_suffix("").as_posix() for file in own)
    shared = {name for name in names if shipped.joinpath(f"{name}.yaml").is_file()}
    if (kept := shared & ONCE_FREE) and shared != kept:
        raise UdaError(
            f"{folder / min(shared - kept)}.yaml has the name of a shipped file, and is never "
            f"read. Rename or remove it, so that your {min(kept)}.yaml can be."
        )
    if kept:
        Plugins.instance().register(_OwnFolderFirst)
    earlier, _OwnFolderFirst.folder = _OwnFolderFirst.folder, folder if kept else None
    try:
        yield
    finally:
        _OwnFolderFirst.folder = earlier
