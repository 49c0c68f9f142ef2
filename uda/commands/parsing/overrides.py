"""The command line as Hydra needs it."""

import os
import re

from uda.data.readers.options import SharedOptions
from uda.errors import UdaError
from uda.runs.config.compose import quoted

# Hydra's grammar would refuse the accents in these, and read 2023_01 or 1.10 as a number.
PATH_SETTING = re.compile(
    r"runs_root|run_dir|ckpt_path|start_from|teacher|follows|cache_dir|trainer\.default_root_dir"
    r"|(backbone|second_opinion)[\w.]*\.weights"
    r"|dataset\.(root|source|target|target_test|target_labelled|target_further|class_map|classes|lists\.\w+\.root)"
)
TEXT_SETTING = re.compile(
    r"dataset\.(prompt|(lists\.\w+\.)?(include|exclude|(path|label|group)_column))"
)
NAME_SETTING = re.compile(
    r"task|experiment_name|logger\.(project|entity)|backbone\.label"
    r"|(dataset|backbone|second_opinion)(\.second)?\.name"
    r"|dataset\.(default_task|encoding|lists\.\w+\.(domain|split|sheet|encoding))"
)
LIST_SETTINGS = "dataset.source", "dataset.classes", "dataset.target_labelled"
_ITEM = re.compile(r"""\s*('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^,]+?)\s*(?:,|$)""", re.DOTALL)
# The reading options are declared in Python alone, so Hydra is told to add them.
READING_SETTING = re.compile(rf"dataset\.(lists\.\w+\.\w+|{'|'.join(SharedOptions.model_fields)})")
# Settings that no file has to list: any argument of Lightning's, and those that every method takes.
OPEN_SETTING = re.compile(
    r"(trainer|callbacks)\..*|(dataset\.augment|method\.terms)(\..*)?"
    r"|method\.(optimizer|lr|weight_decay|lr_schedule|lr_warmup)"
)
PATH_FLAGS = ("--config-path", "-cp", "--config-dir", "-cd")
VALUE_FLAGS = (
    *PATH_FLAGS,
    "--config-name",
    "-cn",
    "--cfg",
    "-c",
    "--package",
    "-p",
    "--info",
    "-i",
)


def split_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Flags and overrides apart, since Hydra accepts no flag between two overrides."""
    flags: list[str] = []
    overrides, is_sweep = [], bool({"-m", "--multirun"} & set(arguments))
    for argument in arguments:
        flag, _, value = argument.partition("=")
        if flags and flags[-1] in PATH_FLAGS:
            flags.append(_existing_folder(argument))
        elif flag in PATH_FLAGS and value:
            flags += [flag, _existing_folder(value)]
        elif flag.startswith("--") and value and flag not in VALUE_FLAGS:
            raise UdaError(
                f"Write {argument[2:]}, without the hyphens. In the command of a W&B sweep, put "
                "${args_no_hyphens} in place of ${args}."
            )
        elif argument.startswith("-") or (flags and flags[-1] in VALUE_FLAGS):
            flags.append(argument)
        else:
            overrides.append(_as_typed(argument, is_sweep))
    return flags, overrides


def unquoted(value: str) -> str:
    """A path is literal, but may come with the quotes that Hydra's own grammar would need."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if not is_quoted or os.path.lexists(value):
        return value
    return value[1:-1].replace("\\" + value[0], value[0])


def literal(path: str) -> str:
    """Quote a path, whose accents, spaces, brackets and commas Hydra's grammar would not take."""
    return quoted(re.sub(r"(\\*)\$\{", r"\1\1\\${", path))


def literal_path(path: str) -> str:
    """A shell leaves the ~ of key=~/x alone, and Hydra would make a folder of that name."""
    return literal(os.path.expanduser(path))


def _as_typed(override: str, is_sweep: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UdaError(
            f"Expected SETTING=VALUE, but got {override!r}. Quote a value that has spaces."
        )
    if override == "hydra.launcher.gpus_per_node=0":  # A cluster without GPUs refuses the option.
        return f"{key}=null"
    if not equals:
        return override
    is_added = OPEN_SETTING.fullmatch(key) or READING_SETTING.fullmatch(key)
    value = value if value == "null" else _literal_value(key.lstrip("+"), value, is_sweep)
    return f"++{key}={value}" if is_added else f"{key}={value}"


def _literal_value(key: str, value: str, is_sweep: bool) -> str:
    if key in LIST_SETTINGS and re.fullmatch(r"(?s)\[.*\]", value) and not os.path.lexists(value):
        quote = literal_path if key == "dataset.source" else literal
        lists = value[1:-1].split("],[") if is_sweep else [value[1:-1]]
        return ",".join(f"[{','.join(map(quote, _items(one)))}]" for one in lists)
    if PATH_SETTING.fullmatch(key):
        return literal_path(unquoted(value))
    if TEXT_SETTING.fullmatch(key):
        return literal(unquoted(value))
    is_computed = "${" in value or (is_sweep and re.fullmatch(r"(choice|range|glob)\(.*\)", value))
    if not NAME_SETTING.fullmatch(key) or is_computed:
        return value
    # Several tasks without -m get the advice to add it.
    names = _items(value) if is_sweep or key == "task" else [unquoted(value)]
    return ",".join(name if name == "null" else literal(name) for name in names)


def _items(text: str) -> list[str]:
    """What commas separate. An item that holds one comes in quotes."""
    return list(map(unquoted, _ITEM.findall(text)))


def _existing_folder(path: str) -> str:
    if not os.path.isdir(path := os.path.expanduser(path)):
        raise UdaError(f"{path} is not a folder of configs.")
    return os.path.abspath(path)
