"""A user's config file wins over a shipped one of the same name, which Hydra has the other way."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from uda.errors import UdaError
from uda.messages import log


class _OwnFolderFirst(SearchPathPlugin):
    folder: Path | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.prepend("own", f"file://{self.folder}", SearchPathQuery(provider="main"))


@contextmanager
def own_files_first(config_dir: str | Path | None) -> Iterator[None]:
    folder, shipped = Path(config_dir or "").absolute(), files("uda.conf")
    own = sorted(folder.glob("*/**/*.yaml")) if config_dir else []
    winners = [file for file in own if shipped.joinpath(str(file.relative_to(folder))).is_file()]
    if winners and (folder / "config.yaml").exists():
        raise UdaError(
            f"{winners[0]} can take a shipped file's place only if {folder} has no config.yaml, "
            "which would take the place of uda's. Rename either."
        )
    for file in winners:
        log.info(f"Your {file} takes the place of the shipped file of that name.")
        Plugins.instance().register(_OwnFolderFirst)
    earlier, _OwnFolderFirst.folder = _OwnFolderFirst.folder, folder if winners else None
    try:
        yield
    finally:
        _OwnFolderFirst.folder = earlier
