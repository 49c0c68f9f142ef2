"""The command line as Hydra needs it."""

import os
import re

from uda.data.readers.options import SharedOptions
from uda.errors import UdaError
from uda.runs.config.compose import quoted

PATH_SETTING = re.compile(
    r"\+{0,2}(runs_root|run_dir|ckpt_path|start_from|cache_dir|(backbone(\.second)?|second_opinion)\.weights"
    r"|dataset\.(root|source|target|target_test|target_labelled|class_map|lists\.\w+\.root))"
)
TEXT_SETTING = re.compile(r"\+{0,2}dataset\.(lists\.\w+\.)?(include|exclude|(path|label)_column)")
# The reading options are declared in Python alone, so Hydra is told to add them.
READING_SETTING = re.compile(rf"dataset\.(lists\.\w+\.\w+|{'|'.join(SharedOptions.model_fields)})")
# Settings that no file has to list: any argument of Lightning's, and those that every method takes.
OPEN_SETTING = re.compile(
    r"trainer\..*|(dataset\.augment|method\.terms)(\..*)?"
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
    overrides = []
    for argument in arguments:
        flag, _, value = argument.partition("=")
        if flags and flags[-1] in PATH_FLAGS:
            flags.append(_existing_folder(argument))
        elif flag in PATH_FLAGS and value:
            flags += [flag, _existing_folder(value)]
        elif argument.startswith("-") or (flags and flags[-1] in VALUE_FLAGS):
            flags.append(argument)
        else:
            overrides.append(_literal_path(argument))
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


def _literal_path(override: str) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UdaError(
            f"Expected SETTING=VALUE, but got {override!r}. Quote a value that has spaces."
        )
    if override == "hydra.launcher.gpus_per_node=0":  # A cluster without GPUs refuses the option.
        return f"{key}=null"
    if OPEN_SETTING.fullmatch(key):
        return f"++{override}"
    if READING_SETTING.fullmatch(key):
        key, override = f"++{key}", f"++{override}"
    if TEXT_SETTING.fullmatch(key) and value != "null":
        return f"{key}={literal(unquoted(value))}"
    is_list = key == "dataset.source" and re.fullmatch(r"\[.*\]", value)
    if (
        not PATH_SETTING.fullmatch(key)
        or value == "null"
        or (is_list and not os.path.lexists(value))
    ):
        return override
    return f"{key}={literal(unquoted(value))}"


def _existing_folder(path: str) -> str:
    if not os.path.isdir(path):
        raise UdaError(f"{path} is not a folder of configs.")
    return os.path.abspath(path)
