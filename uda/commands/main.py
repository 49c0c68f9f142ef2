"""The `uda` command. It imports little until it knows what is asked of it."""

import sys
from importlib.metadata import version

from uda.commands.console import configure_console, print_error
from uda.commands.parsing.usage import COMMANDS, usage
from uda.commands.processes.tuning import import_for_good
from uda.errors import UdaError


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    configure_console()
    try:
        if command == "--version":
            print(version("uda-lightning"))
        elif command in ("-h", "--help", "help"):
            print(usage())
        elif command not in COMMANDS:
            raise UdaError(f"{command} is not a command. Choose from {', '.join(COMMANDS)}.")
        elif {"-h", "--help"} & set(rest):
            print(usage(command))
        else:
            import_for_good(f"uda.commands.{command}").run(rest)
    except UdaError as error:
        print_error(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `uda report runs | head`.
        sys.exit(141)
