"""`uda review`."""

import threading
import webbrowser
from typing import Annotated

from pydantic import Field

from uda.commands.parsing.options import parse_options, with_folder_as
from uda.review.server import listen
from uda.review.session import Session
from uda.runs.config.fields import Group, Names, Place


class Options(Group):
    run: Place
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    open: bool = True
    trust: Names = ()


def run(arguments: list[str]) -> None:
    options = parse_options(with_folder_as("run", arguments), Options)
    server, address = listen(Session(options.run, options.trust), options.port)
    print(f"Open {address}\nEach answer is saved as you give it. Ctrl+C stops the server.")
    if options.open:  # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.run()
