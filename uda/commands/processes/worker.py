"""One rank of a local job, as `ranks` starts it."""

import json
import os
import sys
import threading
from pathlib import Path

from uda.commands.processes.tuning import import_for_good, tune_process


def _work(mailbox: Path) -> None:
    # These take seconds, so they wait until the parent is being watched.
    run_job = import_for_good("uda.api").run
    from uda.commands import predict
    from uda.commands.console import configure_console
    from uda.errors import UdaError
    from uda.messages import quietly
    from uda.runs.config.settle import settle
    from uda.storage.atomic import write_atomically

    configure_console()
    tune_process()
    job, answer = json.loads((mailbox / "job.json").read_bytes()), None
    try:
        if "train" in job:
            with quietly():  # The parent has said all that there is to say of them.
                settings = settle(job["train"])
            run = run_job(settings)
            answer = str(run.folder), run.skipped
        else:
            predict.run(job["predict"])
    except UdaError as error:
        write_atomically(mailbox / "error.json", json.dumps(str(error)))
        sys.exit(1)
    except RuntimeError:
        # A lost connection is only the echo of another rank's error, which the parent reports.
        if not (mailbox / "error.json").exists():
            raise
        sys.exit(1)
    write_atomically(mailbox / "answer.json", json.dumps(answer))


def _exit_with_parent() -> None:
    """The parent holds the other end of stdin, which closes even if it is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _work(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
