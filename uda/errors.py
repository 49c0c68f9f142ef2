"""Failures that are not bugs, and so end in a message instead of a traceback."""


class UdaError(Exception):
    """A mistake in files or settings. The message names the cause and the remedy."""


class Diverged(UdaError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Training diverged: NaN or infinity in {what}. The last good checkpoint, if any, is "
            "untouched. Try a lower method.lr, or trainer.precision=32-true."
        )


class Stopped(SystemExit):
    """A signal ended the run after it had saved. Exits as a shell would, with 128 + signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number
