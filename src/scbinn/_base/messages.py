"""What scbinn says to its user: the log, and the wording that errors share."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

ALPHA = 0.05  # The level at which a message or a caption calls something significant.
logger = logging.getLogger("scbinn")
logger.setLevel(logger.level or logging.INFO)
_quiet = ContextVar("quiet", default=False)
logger.addFilter(lambda _: not _quiet.get())


class Refusal(ValueError):
    """These data cannot answer what was asked, and the message says why. Any other error is a mistake or a bug."""


class _Console(logging.StreamHandler):
    """Writes news to stdout and warnings to stderr, whichever streams those are by then, as notebooks replace them."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        super().emit(record)
        self.stream = None  # A redirected stream may be closed before logging flushes at exit.


_handler = _Console()
# An application that configures logging gets each record through its own handlers, and only there.
_handler.addFilter(lambda _: not logging.getLogger().handlers)
logger.addHandler(_handler)


def examples(values: Iterable[object], limit: int = 5) -> str:
    """List the first few values for a message.

    >>> examples("abc", limit=2)
    "'a', 'b', ..."
    """
    shown = [repr(str(value)) for value in values]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit)) or "none"


def described(value: object) -> str:
    """Name a wrong argument: a plain value as it is, and anything else by its type.

    >>> described("T"), described([1, 2])
    ("'T'", 'an object of type list')
    """
    return repr(value) if isinstance(value, str | Real | None) else f"an object of type {type(value).__name__}"


def of(modality: str) -> str:
    """Name a modality in a sentence, unless the data is an AnnData."""
    return f" of {modality!r}" if modality else ""


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back this thread's log, for work that repeats a fit many times."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
