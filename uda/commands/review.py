"""`uda review`."""

import threading
import webbrowser
from typing import Annotated

from pydantic import Field

from uda.commands.parsing.options import parse_options, with_folder_as
from uda.reports.summary import shortened
from uda.review.auditing import to_successors
from uda.review.server import listen
from uda.review.session import Session
from uda.runs.config.fields import Group, Names, Place
from uda.storage.run_files import RunFiles


class ReviewOptions(Group):
    run: Place
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    open: bool = True
    latest: bool = True
    trust: Names = ()


def run(arguments: list[str]) -> None:
    options = parse_options(with_folder_as("run", arguments), ReviewOptions)
    later = to_successors(RunFiles(options.run)) if options.latest else []
    if (folder := later[-1].path if later else options.run) != options.run:
        print(f"Going on with the model that you saved, in {shortened(folder)}")
    server, address = listen(Session(folder, options.trust), options.port)
    print(f"Open {address}\nEach answer is saved as you give it. Ctrl+C stops the server.")
    if options.open:  # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.run()
