"""Keeping the log's warnings, and why a step could not run, for the page."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from scbinn._base.messages import Refusal, logger


@contextmanager
def kept_warnings(kept: list[str]) -> Iterator[None]:
    """Add this thread's warnings to a list, once each and also if the user has silenced them. Hold back its news."""
    level = logger.level
    shown_from = logger.getEffectiveLevel()
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            if record.levelno < logging.WARNING or record.getMessage() in kept:
                return False
            kept.append(record.getMessage())
        return record.levelno >= shown_from

    logger.setLevel(min(shown_from, logging.WARNING))
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)


@dataclass(eq=False, kw_only=True)
class Steps:
    """By step, the reason why it was `left_out`, and the `warnings` that all logged."""

    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Keep a step's warnings and, if it refuses these data, its reason."""
        try:
            with kept_warnings(self.warnings):
                yield
        except Refusal as error:
            self.left_out[name] = str(error)
            logger.warning(f"The report leaves out the {name}. {error}")
